"""What a task's `collate` makes, what its `forward` returns, and what its `score` is given."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plait.contract.rows import Row
from plait.contract.tokens import Tokens, send


class Batch(NamedTuple):
    tokens: Tokens
    targets: dict[str, Tensor]
    counts: dict[str, float]  # for each named loss, what its sum will be divided by
    # The core fills in the rest.
    state: Tensor | None = None  # for a task that carries state
    progress: float = 1.0  # the share of the run's steps that is done; 1 in evaluation
    seeds: Sequence[Sequence[int]] = ()  # one for each example

    def generators(self) -> list[np.random.Generator]:
        """For sampling in `forward`: one for each example, whichever device and batch it is in."""
        return [np.random.default_rng([*seed, 1]) for seed in self.seeds]  # 1: not `draw`'s

    def to(self, device: torch.device) -> "Batch":
        targets = {key: send(value, device) for key, value in self.targets.items()}
        return self._replace(tokens=self.tokens.to(device), targets=targets)


class TaskOutput(NamedTuple):
    losses: dict[str, Tensor]  # sums, never means, named as in `Batch.counts`
    records: dict[str, Tensor] = {}  # for `score`
    state: Tensor | None = None


class Records(dict[str, Tensor]):
    """A whole split's records, each joined along dimension 0, in no fixed order."""

    def __init__(self, tensors: Mapping[str, Tensor], rows: Iterable[Row] = ()) -> None:
        super().__init__(tensors)
        self._rows = rows

    def only(self, **tensors: Tensor) -> "Records":
        """Other records of the same rows."""
        return Records(tensors, self._rows)

    def by_row(self) -> Iterator[tuple[Row, dict[str, Tensor]]]:
        """Each source row, in order, with its share of the records.

        The record called `row` must hold the `row.number` behind each entry of the others.
        """
        numbers, order = self["row"].sort(stable=True)
        numbers, sizes = numbers.unique_consecutive(return_counts=True)
        places = dict(zip(numbers.tolist(), order.split(sizes.tolist()), strict=True))
        for row in self._rows:
            if row.number in places:
                yield row, {name: record[places[row.number]] for name, record in self.items()}
