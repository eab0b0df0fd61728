"""Rows that are too long for the encoder: cut into windows, and pooled into one answer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from plait import Encoder, Tokens

MOST_TOKENS = 8192  # of windows whose states are held at once


def grid_of(counts: Sequence[int]) -> Tensor:
    """(rows, most windows): the place of each row's windows in the batch, and then -1."""
    places = torch.arange(sum(counts)).split(list(counts))
    return pad_sequence(list(places), batch_first=True, padding_value=-1)


def rows_of_windows(grid: Tensor, windows: int) -> Tensor:
    places = torch.arange(windows, device=grid.device)
    return torch.searchsorted(grid[:, 0].contiguous(), places, right=True) - 1


def window_vectors(encoder: Encoder, tokens: Tokens, rows: int) -> Tensor:
    """`encoder.pool`, in memory that does not grow with a document's length."""
    if len(tokens.lengths) == rows or sum(tokens.lengths) <= MOST_TOKENS:
        return encoder.pool(tokens)
    size = max(1, MOST_TOKENS // max(tokens.lengths))
    parts = (tokens.rows(slice(n, n + size)) for n in range(0, len(tokens.lengths), size))
    if not torch.is_grad_enabled():
        return torch.cat([encoder.pool(each) for each in parts])
    return torch.cat([checkpoint(encoder.pool, each, use_reentrant=False) for each in parts])


def mean_of_windows(values: Tensor, grid: Tensor) -> Tensor:
    """(windows, width) -> (rows, width)"""
    if grid.shape[1] == 1:
        return values
    real = grid[..., None] >= 0
    return (values[grid] * real).sum(1) / real.sum(1)


def soft_maximum_of_windows(logits: Tensor, grid: Tensor) -> Tensor:
    """The mean of the odds, so that one window can decide however many others say nothing."""
    if grid.shape[1] == 1:
        return logits
    real = grid[..., None] >= 0
    return logits[grid].masked_fill(~real, -torch.inf).logsumexp(1) - real.sum(1).log()
