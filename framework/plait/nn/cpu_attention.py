"""Attention written out for a CPU, where torch's fused kernel has no dropout and is slow in bf16.

It goes head by head, so that the products read each head where it lies in the projection's output
and the scores stay in the cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.amp import custom_bwd, custom_fwd

from plait.nn.dropout import Mask, dropout

LEAST_SCORES = 1 << 15  # of one head, below which more calls cost more than copies do


def attend_on_cpu(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """Each is (rows, heads, time, head size). `bias` broadcasts to the scores."""
    is_small = len(query) * query.shape[2] * key.shape[2] < LEAST_SCORES
    is_uniform = key.shape == value.shape and query.shape[:2] == key.shape[:2]
    if is_small or not is_uniform or (bias is not None and bias.requires_grad):
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        if bias is not None:
            scores += bias
        return dropout(scores.softmax(-1), rate, True) @ value
    bias = query.new_zeros(()) if bias is None else bias
    return _ByHead.apply(query, key, value, bias.expand(*query.shape[:3], key.shape[2]), rate)  # type: ignore[no-any-return,no-untyped-call]


def _probabilities(query: Tensor, key: Tensor, bias: Tensor, head: int) -> Tensor:
    """(rows, queries, keys)"""
    scale = query.shape[-1] ** -0.5
    return torch.baddbmm(bias[:, head], query[:, head], key[:, head].mT, alpha=scale).softmax(2)


def _laid_by_token(like: Tensor) -> Tensor:
    """An empty tensor of this shape, which needs no copy to become (tokens, hidden)."""
    rows, heads, time, size = like.shape
    return like.new_empty(rows, time, heads, size).transpose(1, 2)


class _ByHead(torch.autograd.Function):
    @staticmethod
    @custom_fwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float
    ) -> Tensor:
        output, saved, context.masks = _laid_by_token(query), [], []
        for head in range(query.shape[1]):
            probabilities = _probabilities(query, key, bias, head)
            if any(context.needs_input_grad):
                saved.append(probabilities)
            if rate:
                context.masks.append(Mask(probabilities.shape, rate, probabilities.dtype))
                probabilities = context.masks[head].values().mul_(probabilities)
            output[:, head] = probabilities @ value[:, head]
        context.save_for_backward(query, key, value, bias, *saved)
        return output

    @staticmethod
    @custom_bwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias, *saved = context.saved_tensors
        to_query, to_key, to_value = map(_laid_by_token, (query, key, value))
        scale = query.shape[-1] ** -0.5
        for head, probabilities in enumerate(saved):
            if torch.is_grad_enabled():  # a second derivative has to see where they came from
                probabilities = _probabilities(query, key, bias, head)
            dropped = probabilities
            to_probabilities = (gradient[:, head] * scale) @ value[:, head].mT
            if context.masks:
                mask = context.masks[head].values()
                dropped, to_probabilities = probabilities * mask, to_probabilities.mul_(mask)
            # What autograd calls. Written out in bf16, it would round before it subtracts.
            to_scores = torch._softmax_backward_data(
                to_probabilities, probabilities, 2, probabilities.dtype
            )
            to_query[:, head] = to_scores @ key[:, head]
            to_key[:, head] = to_scores.mT @ query[:, head]
            to_value[:, head] = dropped.mT @ gradient[:, head]
        return to_query, to_key, to_value, None, None
