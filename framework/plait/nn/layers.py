"""Layers that plugins share."""

import functools

import torch.nn.functional as F
from torch import Tensor, nn

from plait.nn.products import project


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
