"""Dropout whose masks cost a CPU next to nothing.

There torch draws a double for each element, one at a time, which takes longer than attention.
Here a mask is put together from pieces of one random ring, so a whole piece needs one draw.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

RING, PIECE = 1 << 16, 128  # elements. The ring fits a core's cache.


def dropout(hidden: Tensor, probability: float, training: bool) -> Tensor:
    """`F.dropout`, with the probability rounded to 1/65,536 on a CPU."""
    if not training or probability == 0:
        return hidden
    if not hidden.is_cpu or torch.compiler.is_compiling():
        return F.dropout(hidden, probability)
    return _Masked.apply(hidden, Mask(hidden.shape, probability, hidden.dtype))  # type: ignore[no-any-return,no-untyped-call]


class Mask:
    """One draw. It keeps only where its pieces start, and gives the same values each time."""

    def __init__(self, shape: Sequence[int], probability: float, dtype: torch.dtype) -> None:
        self.shape, self.pieces = shape, _pieces(round(probability * RING), dtype)
        self.starts = torch.randint(RING, (math.ceil(math.prod(shape) / PIECE),), device="cpu")

    def values(self) -> Tensor:
        """A new tensor: 0 where an element is dropped, and elsewhere what keeps the mean."""
        joined = self.pieces.index_select(0, self.starts).flatten()
        return joined[: math.prod(self.shape)].view(self.shape)


@functools.lru_cache(maxsize=16)
def _pieces(dropped: int, dtype: torch.dtype) -> Tensor:
    """(RING, PIECE): the piece that starts at each place of a ring with so many zeros."""
    generator = torch.Generator().manual_seed(0)  # the run's own must not move
    is_kept = torch.randperm(RING, generator=generator, device="cpu") >= dropped
    ring = is_kept.to(dtype) * (RING / max(RING - dropped, 1))
    return torch.cat([ring, ring[: PIECE - 1]]).unfold(0, PIECE, 1)


class _Masked(torch.autograd.Function):
    """Keeps no tensor of the input's size for the backward pass."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, mask: Mask) -> Tensor:
        context.mask = mask
        return hidden * mask.values()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.mask.values().mul_(gradient), None
