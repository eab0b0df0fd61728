"""Self-attention over packed tokens: (real tokens, hidden), with no padding between rows."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from plait.contract.tokens import Tokens
from plait.nn.cpu_attention import attend_on_cpu
from plait.nn.packing import Blocks, Packing, TracedPacking

LEAST_HALF_WORK = 1 << 23  # multiplications in the scores that repay new kernels for bf16


def attend(inputs: Sequence[Tensor], packing: Packing, rate: float, window: int | None) -> Tensor:
    """Queries, keys and values, each (tokens, heads, head size) -> (tokens, hidden).

    `rate` is the dropout, and `window` the reach to either side.
    """
    if isinstance(packing, TracedPacking):
        return packing.attend(inputs, window)
    if packing.bounds is not None:
        return _attend_varlen(inputs, packing, rate, window)
    parts: Iterable[Sequence[Tensor]] = [inputs]
    if len(packing.groups) > 1:  # a split's backward pass copies, even if it has one part
        sizes = [group.size for group in packing.groups]
        parts = zip(*(each.split(sizes) for each in inputs), strict=True)
    outputs = []
    for number, (part, group) in enumerate(zip(parts, packing.groups, strict=True)):
        query, key, value = map(group.pad, part)
        if blocks := Blocks.suiting(group, window):
            query, key, value = blocks.queries(query), blocks.keys(key), blocks.keys(value)
        context = _attend_rows(query, key, value, packing, number, rate, window)
        if blocks:
            context = blocks.join(context, group.rows)
        context = context.transpose(1, 2).reshape(group.rows * group.time, -1)
        outputs.append(context if group.real is None else context.index_select(0, group.real))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _attend_rows(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    packing: Packing,
    number: int,
    rate: float,
    window: int | None,
) -> Tensor:
    """One group's, each (rows, heads, time, head size)."""
    is_half = query.is_cpu and query.dtype is torch.bfloat16
    if is_half and query.numel() * key.shape[2] < LEAST_HALF_WORK:
        with torch.autocast("cpu", enabled=False):
            wide = query.float(), key.float(), value.float()
            return _attend_rows(*wide, packing, number, rate, window).to(query.dtype)
    if query.is_cpu and (rate or is_half):
        return attend_on_cpu(query, key, value, packing.bias(number, window, query), rate)
    plain = packing.is_plainly_causal and window is None
    bias = None if plain else packing.bias(number, window, query)
    return F.scaled_dot_product_attention(query, key, value, bias, rate, is_causal=plain)


def _attend_varlen(
    inputs: Sequence[Tensor], packing: Packing, rate: float, window: int | None
) -> Tensor:
    # The kernel behind `varlen_attn`, whose public wrapper has no dropout.
    bounds, time = packing.bounds, packing.time
    reach = {} if window is None else {"window_size_left": window, "window_size_right": window}
    context: Tensor = torch.ops.aten._flash_attention_forward(
        *inputs, bounds, bounds, time, time, rate, packing.causal, False, **reach
    )[0]
    return context.flatten(1)


@functools.cache
def varlen_agrees(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether that private kernel gives the outputs and gradients of torch's public one here."""

    def outputs(causal: bool, window: int | None, varlen: bool) -> Tensor:
        tokens = Tokens.pad([[0] * 40, [0] * 9]).to(device)
        values = torch.randn(4, 49, 2, 64, generator=torch.Generator().manual_seed(0))
        *inputs, towards = (each.to(device, dtype, copy=True) for each in values)
        inputs = [each.requires_grad_() for each in inputs]
        context = attend(inputs, Packing(tokens, causal, varlen), 0.0, window)
        gradients = torch.autograd.grad(context, inputs, towards.flatten(1))
        return torch.cat([each.flatten() for each in (context, *gradients)]).float()

    try:
        with torch.inference_mode(False), torch.enable_grad():
            return all(
                torch.allclose(outputs(*case, True), outputs(*case, False), atol=0.1, rtol=0.05)
                for case in itertools.product((False, True), (None, 4))
            )
    except (AttributeError, RuntimeError, TypeError):  # gone, or called in another way now
        return False
