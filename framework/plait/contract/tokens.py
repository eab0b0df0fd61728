"""The input of every encoder."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Tokens(NamedTuple):
    """Rows of token ids, padded on the right. Every row has at least one real token.

    A *position* is an index into the flattened (batch * time) grid. Positions are worked out
    while collating, so that a GPU never has to wait on a boolean mask.
    """

    ids: Tensor  # (batch, time)
    mask: Tensor  # (batch, time), True at real tokens
    segments: Tensor  # (batch, time), 1 in the second text of a pair
    lengths: Sequence[int]  # stays on the host
    real: Tensor  # (real tokens,) positions, ascending
    ends: Tensor  # (batch,) the position of each row's last real token
    # A hint that changes no result: runs of so many rows each fit side by side in one full row.
    packs: Sequence[int] = ()

    @classmethod
    def pad(
        cls,
        ids: Sequence[Sequence[int]],
        pad_id: int = 0,
        segments: Sequence[Sequence[int]] | None = None,
    ) -> "Tokens":
        lengths = np.array([len(row) for row in ids])
        mask = np.arange(lengths.max()) < lengths[:, None]
        padded, second = np.full(mask.shape, pad_id), np.zeros(mask.shape, dtype=np.int64)
        padded[mask] = np.concatenate(ids)
        if segments is not None:
            second[mask] = np.concatenate(segments)
        return cls(
            ids=torch.from_numpy(padded),
            mask=torch.from_numpy(mask),
            segments=torch.from_numpy(second),
            lengths=tuple(lengths.tolist()),
            real=torch.from_numpy(np.flatnonzero(mask)),
            ends=torch.from_numpy(np.arange(len(ids)) * mask.shape[1] + lengths - 1),
        )

    def positions(self, columns: Iterable[Sequence[int]]) -> Tensor:
        """The positions of some columns of each row, in the order given."""
        time = self.ids.shape[1]
        flat = [np.asarray(each, dtype=np.int64) + row * time for row, each in enumerate(columns)]
        return torch.from_numpy(np.concatenate(flat))

    def rows(self, chosen: slice) -> "Tokens":
        """Some of the rows, padded no further than they need. A GPU has to wait for this."""
        lengths = self.lengths[chosen]
        ids, mask, segments = (each[chosen, : max(lengths)].contiguous() for each in self[:3])
        ends = torch.arange(len(ids), device=ids.device) * ids.shape[1] + mask.sum(1) - 1
        return Tokens(ids, mask, segments, lengths, mask.flatten().nonzero()[:, 0], ends)

    def take(self, rows: Sequence[int]) -> "Tokens":
        """Some of the rows in any order, while they are on the host."""
        ids, segments = self.ids.numpy(), self.segments.numpy()
        spans = [(row, slice(self.lengths[row])) for row in rows]
        pad_id = int(ids[np.argmin(self.lengths), -1])
        taken: list[Any] = [[values[each] for each in spans] for values in (ids, segments)]
        return Tokens.pad(taken[0], pad_id, taken[1])

    def unpack(self, packed: Tensor) -> Tensor:
        """(real tokens, hidden) -> (batch, time, hidden), with zeros for the padding."""
        padded = packed.new_zeros(self.ids.numel(), packed.shape[1])
        return padded.index_copy_(0, self.real, packed).view(*self.ids.shape, -1)

    @property
    def starts(self) -> Tensor:
        """(batch,) the position of each row's first token."""
        return self.ends - self.ends % self.ids.shape[1]

    def among_real(self, positions: Tensor) -> Tensor:
        """Where these positions stand among the real tokens."""
        return torch.searchsorted(self.real, positions)

    def sums(self, packed: Tensor) -> Tensor:
        """(real tokens, hidden) -> (batch, hidden)"""
        rows = self.real // self.ids.shape[1]
        return packed.new_zeros(len(self.ids), packed.shape[1]).index_add(0, rows, packed)

    def last(self, hidden: Tensor) -> Tensor:
        """(batch, time, hidden) -> (batch, hidden), at each row's last real token."""
        return hidden.flatten(0, 1).index_select(0, self.ends)

    def mean(self, hidden: Tensor) -> Tensor:
        """(batch, time, hidden) -> (batch, hidden), averaged over real tokens."""
        return (hidden * self.mask[..., None]).sum(1) / self.mask.sum(1, keepdim=True)

    def to(self, device: torch.device) -> "Tokens":
        tensors = {key: each for key, each in self._asdict().items() if isinstance(each, Tensor)}
        moved: dict[str, Any] = {key: send(each, device) for key, each in tensors.items()}
        return self._replace(**moved)


class TracedTokens(Tokens):
    """For tracing a graph that takes any shape. Its `real` positions include the padding."""

    @classmethod
    def of(cls, ids: Tensor, mask: Tensor, segments: Tensor) -> "TracedTokens":
        batch, time = ids.shape
        ends = torch.arange(batch) * time + mask.sum(1) - 1
        return cls(
            ids, mask.bool(), segments, (int(time),) * len(ids), torch.arange(batch * time), ends
        )

    def unpack(self, packed: Tensor) -> Tensor:
        return packed.view(*self.ids.shape, int(packed.shape[1])) * self.mask[..., None]

    def among_real(self, positions: Tensor) -> Tensor:
        return positions

    def sums(self, packed: Tensor) -> Tensor:
        return self.unpack(packed).sum(1)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy that the host does not wait for, on CUDA alone. On MPS that can corrupt the data."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
