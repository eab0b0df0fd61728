"""How a batch's real tokens are laid out in rows for attention, and what each one may see."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plait.contract.tokens import Tokens, TracedTokens, send
from plait.errors import require

GROUP_COST = 40_000  # padded query-key pairs that cost a CPU about as much as one more group
NEARLY_FULL = 0.97
LEAST_BLOCK = 32  # queries that local attention takes together


class Group(NamedTuple):
    """Neighbouring rows that are padded to one length for attention."""

    rows: int
    time: int
    size: int  # real tokens
    real: Tensor | None  # their positions in (rows * time); None if there is no padding
    mask: Tensor | None  # (rows, time)
    texts: Tensor | None = None  # (rows, time) if rows hold several: which one. 0 is padding.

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
        self.is_plainly_causal = causal and score_bias is None and not tokens.packs
        self._biases: dict[tuple[int, int | None], Tensor | None] = {}
        shares_rows = tokens.packs and score_bias is None  # which counts from each text's start
        self.groups = [_packed_group(tokens)] if shares_rows else _groups(tokens)

    def spread(self) -> Tensor | None:
        """If packed rows are all but full, make their few gaps count as tokens from here on.

        No layer then has to pad, and every step has the same shapes. Returns where the real
        tokens stand among them all.
        """
        group = self.groups[0]
        whole = group.rows * group.time
        if group.texts is None or group.real is None or self.bounds is not None:
            return None
        if group.size < NEARLY_FULL * whole:
            return None
        self.groups = [group._replace(size=whole, real=None)]
        self.columns = self.columns.new_zeros(whole).index_copy_(0, group.real, self.columns)
        return group.real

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
        real: Tensor | None = None
        texts = None if group.texts is None else group.texts[:, None, :, None]
        if blocks := Blocks.suiting(group, window):
            mask = group.mask
            if mask is None:
                mask = torch.ones(group.rows, group.time, dtype=torch.bool, device=device)
            if texts is None:
                real = blocks.keys(mask[:, None, :, None]).mT  # (blocks, 1, 1, keys)
            else:
                real = blocks.queries(texts) == blocks.keys(texts).mT
            queries = torch.arange(blocks.size, device=device)
            keys = torch.arange(-blocks.window, blocks.size + blocks.window, device=device)
        else:
            if texts is not None:
                real = texts == texts.mT
            elif group.mask is not None and not self.causal:  # or it is in every token's future
                real = group.mask[:, None, None]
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

    def spread(self) -> None:
        return None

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


def _packed_group(tokens: Tokens) -> Group:
    """Short texts side by side in full rows, so that next to nothing is padded."""
    lengths = np.array(tokens.lengths)
    sizes = np.add.reduceat(lengths, np.cumsum([0, *tokens.packs[:-1]]))
    mask = np.arange(sizes.max()) < sizes[:, None]
    texts = np.zeros(mask.shape, dtype=np.int32)
    texts[mask] = np.repeat(np.arange(len(lengths)) + 1, lengths)
    device = tokens.ids.device
    real = None if mask.all() else send(torch.from_numpy(np.flatnonzero(mask)), device)
    numbers = send(torch.from_numpy(texts), device)
    return Group(len(sizes), int(sizes.max()), int(sizes.sum()), real, numbers > 0, numbers)


def _groups(tokens: Tokens) -> list[Group]:
    # A GPU would rather pad than launch more kernels.
    cuts = _cuts(tokens) if tokens.ids.is_cpu else [0, len(tokens.lengths)]
    groups = []
    for start, stop in itertools.pairwise(cuts):
        lengths = tokens.lengths[start:stop]
        time, real, mask = max(lengths), None, None
        if min(lengths) < time:
            mask = tokens.mask[start:stop, :time]
            is_whole = len(cuts) == 2 and time == tokens.ids.shape[1]
            real = tokens.real if is_whole else mask.flatten().nonzero()[:, 0]
        groups.append(Group(stop - start, time, sum(lengths), real, mask))
    return groups


def _cuts(tokens: Tokens) -> list[int]:
    """Start a new group wherever the padding that it saves pays for it."""
    lengths = tokens.lengths
    ahead = list(itertools.accumulate(lengths[::-1], max))[::-1]  # the longest from here on
    cuts = [0]
    for row in range(1, len(lengths)):
        if (ahead[cuts[-1]] ** 2 - ahead[row] ** 2) * (len(lengths) - row) > GROUP_COST:
            cuts.append(row)
    return [*cuts, len(lengths)]
