"""A tagger's head, which also keeps what prediction needs to know of training."""

import torch
from torch import Tensor, nn

from plait import Encoder

from ..pipelines._cutting import HABITS, USUAL
from ._tuned_head import TunedHead


def flags_of(habits: frozenset[str]) -> Tensor:
    return torch.tensor([float(name in habits) for name in HABITS])


def unknown_training() -> dict[str, Tensor]:
    """With these, a head tags each word alone, and cuts words as BERT does."""
    return {"rules": torch.zeros(2), "habits": flags_of(USUAL), "lengths": torch.zeros(2)}


class TagHead(TunedHead):
    rules: Tensor  # whether training's entities open with B, and close with E; both 0 if not known
    habits: Tensor  # a flag for each of the ways in which training's text was cut into words
    lengths: Tensor  # the tokens in training's median and longest example; both 0 if not known

    def __init__(self, encoder: Encoder, tags: int, crf: bool) -> None:
        super().__init__(encoder, "token_classification", tags)
        for name, values in unknown_training().items():
            self.register_buffer(name, values)
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1)) if crf else None
