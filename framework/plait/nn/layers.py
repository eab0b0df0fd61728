"""Layers that plugins share."""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait.nn.products import project


def dropout(hidden: Tensor, probability: float, training: bool) -> Tensor:
    """`F.dropout`, with the probability rounded to 1/65,536 on a CPU.

    There torch draws a double for each element, one at a time. Sixteen bits are enough.
    """
    if not training or probability == 0:
        return hidden
    dropped = round(probability * 65_536)
    if not hidden.is_cpu or dropped == 65_536 or torch.compiler.is_compiling():
        return F.dropout(hidden, probability)
    # Seeding from torch keeps `torch.manual_seed` and gradient checkpointing in charge.
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = source.random_raw(hidden.numel() // 4 + 1).view(np.uint16)[: hidden.numel()]
    kept = torch.from_numpy((bits >= dropped).view(np.uint8)).view(hidden.shape)
    return _Masked.apply(hidden, kept, 65_536 / (65_536 - dropped))  # type: ignore[no-any-return,no-untyped-call]


class _Masked(torch.autograd.Function):
    """Keeps the mask in bytes for the backward pass."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, kept: Tensor, scale: float) -> Tensor:
        context.save_for_backward(kept)
        context.scale = scale
        return _scaled(hidden, kept, scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (kept,) = context.saved_tensors
        return _scaled(gradient, kept, context.scale), None, None


def _scaled(values: Tensor, kept: Tensor, scale: float) -> Tensor:
    mask = kept.to(values.dtype)
    if torch.is_grad_enabled():  # for a second derivative, which `out` does not have
        return mask * values * scale
    return torch.addcmul(values.new_zeros(()), mask, values, value=scale, out=mask)


def _forward(layer: nn.Linear, input: Tensor) -> Tensor:
    return project(input, layer.weight, layer.bias)


def linear(inputs: int, outputs: int, bias: bool = True, deviation: float = 0.02) -> nn.Linear:
    """A linear layer initialised as BERT's are."""
    layer = nn.Linear(inputs, outputs, bias)
    # Not a subclass, which torch's quantisers would pass over without a word.
    layer.forward = functools.partial(_forward, layer)  # type: ignore[method-assign]
    nn.init.normal_(layer.weight, std=deviation)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Transform(nn.Module):
    """Dense, GELU, layer norm: what BERT puts between its last layer and the vocabulary."""

    def __init__(self, inputs: int, outputs: int, eps: float = 1e-5, bias: bool = True) -> None:
        super().__init__()
        self.dense = linear(inputs, outputs, bias)
        self.norm = nn.LayerNorm(outputs, eps, bias=bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(F.gelu(self.dense(hidden)))  # type: ignore[no-any-return]
