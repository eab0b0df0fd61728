"""Self-attention over packed tokens: (real tokens, hidden), with no padding between rows."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from plait.contract.tokens import Tokens, TracedTokens
from plait.errors import require
from plait.nn.layers import dropout

GROUP_COST = 40_000  # padded query-key pairs that cost a CPU about as much as one more group
LEAST_BLOCK = 32  # queries that local attention takes together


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


class Blocks(NamedTuple):
    """Long rows cut for local attention, so that its cost grows with their length alone.

    Each block of queries becomes a row of its own, beside the keys that are within its reach.
    """

    size: int
    window: int
    time: int

    @classmethod
    def suiting(cls, group: Group, window: int | None) -> "Blocks | None":
        if window is None:
            return None
        size = max(window, LEAST_BLOCK)
        return cls(size, window, group.time) if group.time > 2 * (size + 2 * window) else None

    def queries(self, rows: Tensor) -> Tensor:
        """(rows, heads, time, head size) -> (blocks, heads, size, head size)"""
        padded = F.pad(rows, (0, 0, 0, -self.time % self.size))
        return torch.unflatten(padded, 2, (-1, self.size)).transpose(1, 2).flatten(0, 1)

    def keys(self, rows: Tensor) -> Tensor:
        """(rows, heads, time, head size) -> (blocks, heads, size + 2 * window, head size)"""
        padded = F.pad(rows, (0, 0, self.window, -self.time % self.size + self.window))
        spans = padded.unfold(2, self.size + 2 * self.window, self.size)
        return spans.permute(0, 2, 1, 4, 3).contiguous().flatten(0, 1)

    def join(self, blocks: Tensor, rows: int) -> Tensor:
        """The inverse of `queries`."""
        joined = torch.unflatten(blocks, 0, (rows, -1)).transpose(1, 2).flatten(2, 3)
        return joined[:, :, : self.time]


class Packing:
    """How a batch's tokens are laid out. Built once, and shared by all layers."""

    def __init__(
        self, tokens: Tokens, causal: bool, varlen: bool, score_bias: Tensor | None = None
    ) -> None:
        """`score_bias`, (heads, time, time), is added to the scores of every row."""
        self.causal, self.score_bias = causal, score_bias
        varlen = varlen and score_bias is None  # that kernel takes none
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
            allowed = self._allowed(group, window, like.device)
            bias = None if allowed is None else torch.where(allowed, 0.0, -torch.inf)
            if self.score_bias is not None:
                require(window is None, "Local attention cannot be combined with a score bias.")
                learned = self.score_bias[:, : group.time, : group.time]
                bias = learned if bias is None else learned + bias
            self._biases[number, window] = None if bias is None else bias.to(like.dtype)
        return self._biases[number, window]

    def _allowed(self, group: Group, window: int | None, device: torch.device) -> Tensor | None:
        """Broadcasts to (rows or blocks, heads, queries, keys). None if nothing is hidden."""
        if blocks := Blocks.suiting(group, window):
            mask = group.mask
            if mask is None:
                mask = torch.ones(group.rows, group.time, dtype=torch.bool, device=device)
            real: Tensor | None = blocks.keys(mask[:, None, :, None]).mT  # (blocks, 1, 1, keys)
            queries = torch.arange(blocks.size, device=device)
            keys = torch.arange(-blocks.window, blocks.size + blocks.window, device=device)
        else:
            # Causal attention needs no padding mask: the padding lies in every token's future.
            real = None if self.causal or group.mask is None else group.mask[:, None, None]
            if not self.causal and (window is None or window >= group.time - 1):
                return real
            queries = keys = torch.arange(group.time, device=device)
        behind = queries[:, None] - keys
        near = behind.abs() <= (window or group.time)
        if self.causal:
            near &= behind >= 0
        # A padded query keeps its own key, since a softmax over nothing is NaN.
        return near if real is None else (real & near) | (behind == 0)


class TracedPacking(Packing):
    """One padded group, whose sizes stay those of the graph's input."""

    def __init__(self, tokens: TracedTokens, causal: bool, score_bias: Tensor | None) -> None:
        self.tokens, self.causal, self.score_bias = tokens, causal, score_bias
        self.columns = tokens.real % tokens.ids.shape[1]
        self._biases = {}

    def attend(self, inputs: Sequence[Tensor], window: int | None) -> Tensor:
        heads, size = map(int, inputs[0].shape[1:])
        shape = (*self.tokens.ids.shape, heads, size)
        query, key, value = (each.reshape(shape) for each in inputs)
        scores = query.transpose(1, 2) @ key.permute(0, 2, 3, 1) * size**-0.5
        context: Tensor = (scores + self._bias(window)).softmax(-1) @ value.transpose(1, 2)
        return context.transpose(1, 2).reshape(-1, heads * size)

    def _bias(self, window: int | None) -> Any:
        if (0, window) not in self._biases:
            allowed = self.tokens.mask[:, None, None]
            columns = torch.arange(self.tokens.ids.shape[1])
            behind = columns[:, None] - columns
            allowed = allowed & (behind >= 0) if self.causal else allowed
            allowed = allowed & (behind.abs() <= window) if window else allowed
            bias = torch.where(allowed, 0.0, -1e30)  # finite, since padding may see nothing
            self._biases[0, window] = bias if self.score_bias is None else bias + self.score_bias
        return self._biases[0, window]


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
        if query.is_cpu and rate:  # torch's fused CPU kernel has no dropout
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            if (bias := packing.bias(number, window, scores)) is not None:
                scores += bias
            context = dropout(scores.softmax(-1), rate, True) @ value
        else:
            plain = packing.causal and window is None and packing.score_bias is None
            bias = None if plain else packing.bias(number, window, query)
            context = F.scaled_dot_product_attention(query, key, value, bias, rate, is_causal=plain)
        if blocks:
            context = blocks.join(context, group.rows)
        context = context.transpose(1, 2).reshape(group.rows * group.time, -1)
        outputs.append(context if group.real is None else context.index_select(0, group.real))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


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
