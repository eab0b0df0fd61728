"""How a sentence-transformers folder turns a text's outputs into its one published vector."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from plait.contract.rows import Row


def _weighted_mean(hidden: Tensor) -> Tensor:
    weights = torch.arange(1, len(hidden) + 1).to(hidden)
    return weights @ hidden / weights.sum()


# (tokens, hidden) -> (hidden,)
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda hidden: hidden[0],
    "max": lambda hidden: hidden.amax(0),
    "mean": lambda hidden: hidden.mean(0),
    "mean_sqrt_len_tokens": lambda hidden: hidden.sum(0) / len(hidden) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda hidden: hidden[-1],
}


@dataclass(frozen=True)
class SentenceRecipe:
    poolings: tuple[str, ...] = ()
    unit_length: bool = False
    dimensions: int | None = None  # only the first so many are kept
    prompt: str = ""
    lowercase: bool = False
    max_length: int | None = None
    obstacle: str = ""  # what Plait cannot reproduce, if anything

    def prepare(self, row: Row) -> Row:
        first, *rest = row.texts
        texts = [text.lower() if self.lowercase else text for text in (self.prompt + first, *rest)]
        return Row.of(*texts)

    def pool(self, hidden: Tensor) -> Tensor:
        """One text's (tokens, hidden) -> its vector."""
        vector = torch.cat([POOLINGS[name](hidden) for name in self.poolings])
        if self.unit_length:
            vector = F.normalize(vector, dim=0)
        return vector[: self.dimensions]
