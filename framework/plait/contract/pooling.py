"""The vectors that a sentence recipe makes of an encoder's outputs."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from plait.contract.encoder import Encoder
from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.tokens import Tokens, at_least_float32


def _lengths(tokens: Tokens) -> Tensor:
    return tokens.mask.sum(1, keepdim=True).float()


def _maximum(hidden: Tensor, tokens: Tokens) -> Tensor:
    return tokens.unpack(hidden).masked_fill(~tokens.mask[..., None], -torch.inf).amax(1)


def _weighted_mean(hidden: Tensor, tokens: Tokens) -> Tensor:
    weights = (tokens.real % tokens.ids.shape[1] + 1).to(hidden)[:, None]
    return tokens.sums(hidden * weights) / tokens.sums(weights)


# (real tokens, hidden) -> (batch, hidden)
_POOLINGS: dict[str, Callable[[Tensor, Tokens], Tensor]] = {
    "cls": lambda hidden, tokens: hidden[tokens.among_real(tokens.starts)],
    "max": _maximum,
    "mean": lambda hidden, tokens: tokens.sums(hidden) / _lengths(tokens),
    "mean_sqrt_len_tokens": lambda hidden, tokens: tokens.sums(hidden) / _lengths(tokens) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda hidden, tokens: hidden[tokens.among_real(tokens.ends)],
}


def sentence_vectors(recipe: SentenceRecipe, encoder: Encoder, tokens: Tokens) -> Tensor:
    """(batch, width), with no more of the last layer than they need."""
    if recipe.poolings == ("cls",):
        return _finish(recipe, at_least_float32(encoder.pick(tokens, tokens.starts)))
    return pooled_by(recipe, encoder.pick(tokens, tokens.real), tokens)


def pooled_by(recipe: SentenceRecipe, hidden: Tensor, tokens: Tokens) -> Tensor:
    """The same, from the outputs at all the real tokens."""
    hidden = at_least_float32(hidden)
    return _finish(recipe, torch.cat([_POOLINGS[n](hidden, tokens) for n in recipe.poolings], 1))


def _finish(recipe: SentenceRecipe, pooled: Tensor) -> Tensor:
    return (F.normalize(pooled, dim=1) if recipe.unit_length else pooled)[:, : recipe.dimensions]
