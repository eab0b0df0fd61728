"""Self-attention over packed tokens: (real tokens, hidden), with no padding between rows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from plait import Tokens, dropout

GROUP_COST = 40_000  # padded query-key pairs that cost a CPU about as much as one more group


class Group(NamedTuple):
    """Neighbouring rows that are padded to one length for attention."""

    rows: int
    time: int
    size: int  # real tokens
    real: Tensor | None  # their positions in (rows * time); None if there is no padding
    mask: Tensor | None  # (rows, time)

    def pad(self, packed: Tensor) -> Tensor:
        """(real tokens, heads, head size) -> (rows, heads, time, head size)"""
        if self.real is not None:
            padded = packed.new_zeros(self.rows * self.time, *packed.shape[1:])
            packed = padded.index_copy_(0, self.real, packed)
        return torch.unflatten(packed, 0, (self.rows, self.time)).transpose(1, 2)


class Packing:
    """How a batch's tokens are laid out. Built once, and shared by all layers."""

    def __init__(self, tokens: Tokens, causal: bool, varlen: bool) -> None:
        self.causal = causal
        self.time = tokens.ids.shape[1]
        self.columns = tokens.real % self.time  # (tokens,) each one's place in its row
        self.bounds = F.pad(tokens.mask.sum(1).cumsum(0), (1, 0)).int() if varlen else None
        self.groups: list[Group] = []
        self._biases: dict[tuple[int, int | None], Tensor | None] = {}
        # A GPU would rather pad than launch more kernels.
        cuts = _cuts(tokens) if tokens.ids.is_cpu else [0, len(tokens.lengths)]
        for start, stop in itertools.pairwise(cuts):
            lengths = tokens.lengths[start:stop]
            time, real, mask = max(lengths), None, None
            if min(lengths) < time:
                mask = tokens.mask[start:stop, :time]
                real = (
                    tokens.real
                    if len(cuts) == 2 and time == self.time
                    else mask.flatten().nonzero()[:, 0]
                )
            self.groups.append(Group(stop - start, time, sum(lengths), real, mask))

    def bias(self, number: int, window: int | None, like: Tensor) -> Tensor | None:
        """What to add to a group's scores, so that each query sees only what it may."""
        if (number, window) not in self._biases:
            group = self.groups[number]
            # Causal attention needs no padding mask: the padding lies in every token's future.
            allowed = None if self.causal or group.mask is None else group.mask[:, None, None]
            if self.causal or (window is not None and window < group.time - 1):
                places = torch.arange(group.time, device=like.device)
                behind = places[:, None] - places  # (queries, keys)
                near = behind.abs() <= (window or group.time)
                near = near & (behind >= 0) if self.causal else near
                # A padded query keeps its own key, since a softmax over nothing is NaN.
                allowed = near if allowed is None else (allowed & near) | (behind == 0)
            self._biases[number, window] = (
                None if allowed is None else torch.where(allowed, 0.0, -torch.inf).to(like.dtype)
            )
        return self._biases[number, window]


def _cuts(tokens: Tokens) -> list[int]:
    """Start a new group wherever the padding that it saves pays for it."""
    lengths = tokens.lengths
    ahead = list(itertools.accumulate(lengths[::-1], max))[::-1]  # the longest from here on
    cuts = [0]
    for row in range(1, len(lengths)):
        if (ahead[cuts[-1]] ** 2 - ahead[row] ** 2) * (len(lengths) - row) > GROUP_COST:
            cuts.append(row)
    return [*cuts, len(lengths)]


def attend(inputs: Sequence[Tensor], packing: Packing, rate: float, window: int | None) -> Tensor:
    """Queries, keys and values, each (tokens, heads, head size) -> (tokens, hidden).

    `rate` is the dropout, and `window` the reach to either side.
    """
    if packing.bounds is not None:
        return _attend_varlen(inputs, packing, rate, window)
    sizes = [group.size for group in packing.groups]
    parts = zip(*(each.split(sizes) for each in inputs), strict=True) if sizes[1:] else [inputs]
    outputs = []
    for number, (part, group) in enumerate(zip(parts, packing.groups, strict=True)):
        query, key, value = map(group.pad, part)
        if query.is_cpu and rate:  # torch's fused CPU kernel has no dropout
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            if (bias := packing.bias(number, window, scores)) is not None:
                scores += bias
            context = dropout(scores.softmax(-1), rate, True) @ value
        else:
            plain = packing.causal and window is None
            bias = None if plain else packing.bias(number, window, query)
            context = F.scaled_dot_product_attention(query, key, value, bias, rate, is_causal=plain)
        context = context.transpose(1, 2).reshape(group.rows * group.time, -1)
        outputs.append(context if group.real is None else context.index_select(0, group.real))
    return torch.cat(outputs) if outputs[1:] else outputs[0]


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
