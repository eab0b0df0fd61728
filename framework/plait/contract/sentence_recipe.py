"""How an embedding model turns a text into its one vector."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from plait.contract.encoder import Encoder
from plait.contract.tokens import Tokens, at_least_float32
from plait.errors import require, require_choice

ROLES = ("query", "document")


def _sums(values: Tensor, tokens: Tokens) -> Tensor:
    """(real tokens, width) -> (batch, width)"""
    rows = tokens.real // tokens.ids.shape[1]
    return values.new_zeros(len(tokens.ids), values.shape[1]).index_add(0, rows, values)


def _lengths(tokens: Tokens) -> Tensor:
    return tokens.mask.sum(1, keepdim=True)


def _firsts(tokens: Tokens) -> Tensor:
    return tokens.ends - tokens.ends % tokens.ids.shape[1]


def _maximum(hidden: Tensor, tokens: Tokens) -> Tensor:
    return tokens.unpack(hidden).masked_fill(~tokens.mask[..., None], -torch.inf).amax(1)


def _weighted_mean(hidden: Tensor, tokens: Tokens) -> Tensor:
    weights = (tokens.real % tokens.ids.shape[1] + 1).to(hidden)[:, None]
    return _sums(hidden * weights, tokens) / _sums(weights, tokens)


# (real tokens, hidden) -> (batch, hidden)
POOLINGS: dict[str, Callable[[Tensor, Tokens], Tensor]] = {
    "cls": lambda hidden, tokens: hidden[torch.searchsorted(tokens.real, _firsts(tokens))],
    "max": _maximum,
    "mean": lambda hidden, tokens: _sums(hidden, tokens) / _lengths(tokens),
    "mean_sqrt_len_tokens": lambda hidden, tokens: _sums(hidden, tokens) / _lengths(tokens) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda hidden, tokens: hidden[torch.searchsorted(tokens.real, tokens.ends)],
}


@dataclass(frozen=True)
class SentenceRecipe:
    poolings: tuple[str, ...] = ("mean",)  # their results are joined
    unit_length: bool = True
    dimensions: int | None = None  # only the first so many are kept
    similarity: str = "cosine"
    query_prefix: str = ""
    document_prefix: str = ""
    default_prefix: str | None = None  # a published model's, for a text with no role
    lowercase: bool = False
    obstacle: str = ""  # what Plait cannot reproduce, if anything

    def __post_init__(self) -> None:
        object.__setattr__(self, "poolings", tuple(self.poolings))  # JSON gives a list

    def for_training(self) -> "SentenceRecipe":
        """What a new model inherits: whole vectors, whose products rank as this one's do."""
        is_dot = self.similarity == "dot" and not self.unit_length
        fallback = "" if self.query_prefix or self.document_prefix else self.default_prefix or ""
        return SentenceRecipe(
            tuple(name for name in self.poolings if name in POOLINGS) or ("mean",),
            unit_length=not is_dot,
            similarity="dot" if is_dot else "cosine",
            query_prefix=self.query_prefix or fallback,
            document_prefix=self.document_prefix or fallback,
            lowercase=self.lowercase,
        )

    def prefix(self, role: str | None) -> str:
        if role is not None:
            require_choice("role", role, ROLES)
            return self.query_prefix if role == "query" else self.document_prefix
        if self.default_prefix is not None:
            return self.default_prefix
        require(
            self.query_prefix == self.document_prefix,
            f"This model puts {self.query_prefix!r} before a query and {self.document_prefix!r} "
            "before a document. Say which these texts are, with --role query or --role document "
            '(in Python, role="query").',
        )
        return self.query_prefix

    def written(self, text: str, role: str | None) -> str:
        """A text as the tokenizer gets it."""
        return self.cased(self.prefix(role) + text)

    def cased(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def width(self, encoder: Encoder) -> int:
        whole = encoder.hidden_size * len(self.poolings)
        return min(whole, self.dimensions or whole)

    def vectors(self, encoder: Encoder, tokens: Tokens) -> Tensor:
        """(batch, width), with no more of the last layer than they need."""
        if self.poolings == ("cls",):
            return self._finish(at_least_float32(encoder.pick(tokens, _firsts(tokens))))
        return self.pool(encoder.pick(tokens, tokens.real), tokens)

    def pool(self, hidden: Tensor, tokens: Tokens) -> Tensor:
        """The same, from the outputs at all the real tokens."""
        hidden = at_least_float32(hidden)
        return self._finish(torch.cat([POOLINGS[n](hidden, tokens) for n in self.poolings], 1))

    def _finish(self, pooled: Tensor) -> Tensor:
        return (F.normalize(pooled, dim=1) if self.unit_length else pooled)[:, : self.dimensions]
