"""Attention written out for a CPU, where torch's fused kernel has no dropout and is slow in bf16.

It goes head by head, so that the products read each head where it lies in the projection's output
and the scores stay in the cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.amp import custom_bwd, custom_fwd  # type: ignore[attr-defined]

from plait.nn.dropout import Mask, dropout

LEAST_SCORES = 1 << 15  # of one head, below which more calls cost more than copies do


def attend_on_cpu(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float
) -> Tensor:
    """Each is (rows, heads, time, head size). `bias` broadcasts to the scores."""
    is_small = len(query) * query.shape[2] * key.shape[2] < LEAST_SCORES
    if is_small or (bias is not None and bias.requires_grad):
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        if bias is not None:
            scores += bias
        return dropout(scores.softmax(-1), rate, True) @ value
    bias = query.new_zeros(()) if bias is None else bias
    return _ByHead.apply(query, key, value, bias.expand(*query.shape[:3], key.shape[2]), rate)  # type: ignore[no-any-return,no-untyped-call]


def _shares(query: Tensor, key: Tensor, bias: Tensor, head: int) -> Tensor:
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
        output, kept, context.masks = _laid_by_token(query), [], []
        for head in range(query.shape[1]):
            shares = _shares(query, key, bias, head)
            if any(context.needs_input_grad):
                kept.append(shares)
            if rate:
                context.masks.append(Mask(shares.shape, rate, shares.dtype))
                shares = context.masks[head].values().mul_(shares)
            output[:, head] = shares @ value[:, head]
        context.save_for_backward(query, key, value, bias, *kept)
        return output

    @staticmethod
    @custom_bwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias, *kept = context.saved_tensors
        to_query, to_key, to_value = map(_laid_by_token, (query, key, value))
        scaling = {"beta": 0, "alpha": query.shape[-1] ** -0.5}
        for head, shares in enumerate(kept):
            if torch.is_grad_enabled():  # a second derivative has to see where they came from
                shares = _shares(query, key, bias, head)
            used = context.masks[head].values().mul_(shares) if context.masks else shares
            to_value[:, head] = used.mT @ gradient[:, head]
            to_scores = torch.baddbmm(used, gradient[:, head], value[:, head].mT, **scaling)
            to_scores.mul_(used)
            to_scores.addcmul_(shares, to_scores.sum(2, keepdim=True), value=-1)  # the softmax's
            to_query[:, head] = to_scores @ key[:, head]
            to_key[:, head] = to_scores.mT @ query[:, head]
        return to_query, to_key, to_value, None, None
