"""The batch plan: which examples make up step n. It knows nothing of the hardware."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.contract.rows import Example

EVALUATION_LANES = 16  # fixed, so that a score does not depend on the batch size


class Selection(NamedTuple):
    """The examples of one step."""

    examples: Sequence[Example]
    seeds: Sequence[Sequence[int]]  # for each example's randomness
    lanes: bool = False  # example i continues example i of the step before
    fresh: bool = True  # no lane has a state to carry
    position: Sequence[int] = ()  # where a stream goes on from


@dataclass
class BatchPlan:
    take: Callable[[Sequence[int]], list[Example]]
    size: int
    batch_size: int
    seed: int | None  # None for evaluation: no shuffling, and the same masks in every run
    lanes: bool = False
    limit: int | None = None  # the most steps in an epoch
    _order: tuple[int, NDArray[np.int64]] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.lanes and self.seed is None:
            self.batch_size = EVALUATION_LANES

    @property
    def steps_per_epoch(self) -> int:
        return min(math.ceil(self.size / self.batch_size), self.limit or self.size)

    def numbers(self, step: int) -> list[int]:
        epoch, offset = divmod(step, self.steps_per_epoch)
        if self.lanes:
            # Cut the examples into equal runs, the first few longer by one.
            length, extra = divmod(self.size, self.batch_size)
            active = range(self.batch_size if offset < length else extra)
            return [lane * length + min(lane, extra) + offset for lane in active]
        start = offset * self.batch_size
        if self.seed is None:
            return list(range(start, min(start + self.batch_size, self.size)))
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(self.size)
        return list(self._order[1][start : start + self.batch_size].tolist())

    def __getitem__(self, step: int) -> Selection:
        numbers = self.numbers(step)
        epoch, offset = divmod(step, self.steps_per_epoch)
        prefix = (0, 0, 0) if self.seed is None else (1, self.seed, epoch)
        seeds = [(*prefix, number) for number in numbers]
        return Selection(self.take(numbers), seeds, self.lanes, fresh=offset == 0)
