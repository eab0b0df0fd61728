"""The batch plan: which examples make up step n. It knows nothing of the hardware."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.contract.rows import Example

EVALUATION_LANES = 16  # fixed, so that a score does not depend on the batch size


# Where the reading of each corpus stands, by the hash of its rows. A branch finds it by that.
Position = Mapping[str, Mapping[str, Any]]


class Selection(NamedTuple):
    """The examples of one step."""

    examples: Sequence[Example]
    seeds: Sequence[Sequence[int]]  # for each example's randomness
    lanes: bool = False  # example i continues example i of the step before
    fresh: bool = True  # no lane has a state to carry
    position: Position = {}  # after this step
    divided: bool = False  # these are one device's already
    borrowed: bool = False  # that device has none, and this one must not count


def order_of(seed: int, epoch: int, size: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(size)


def place_in(saved: Mapping[str, Any], size: int) -> tuple[int, int]:
    """The epoch, and how many of its examples are used, by an entry of a Position.

    Rows that have been cut into other examples since then start on the next epoch.
    """
    if not saved.get("place"):
        return 0, 0
    epoch, used, was = saved["place"]
    return (epoch, used) if was == size and used < size else (epoch + 1, 0)


@dataclass
class BatchPlan:
    take: Callable[[Sequence[int]], list[Example]]
    size: int
    batch_size: int
    seed: int | None  # None for evaluation: no shuffling, and the same masks in every run
    lanes: bool = False
    limit: int | None = None  # the most steps in an epoch
    key: str = ""  # of its corpus, in a Position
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
            self._order = epoch, order_of(self.seed, epoch, self.size)
        return list(self._order[1][start : start + self.batch_size].tolist())

    def __getitem__(self, step: int) -> Selection:
        numbers = self.numbers(step)
        epoch, offset = divmod(step, self.steps_per_epoch)
        prefix = (0, 0, 0) if self.seed is None else (1, self.seed, epoch)
        seeds = [(*prefix, number) for number in numbers]
        position = self.position_after(step)
        return Selection(self.take(numbers), seeds, self.lanes, offset == 0, position)

    def position_after(self, step: int) -> Position:
        epoch, offset = divmod(step, self.steps_per_epoch)
        place = [epoch, (offset + 1) * self.batch_size, self.size]
        return {self.key: {"place": place, "rows": self.batch_size}}

    def steps_from(self, position: Position) -> Iterator[Callable[[], Selection]]:
        """Each is read only if it is called, so that a worker can pass over the others' steps."""
        saved = position.get(self.key, {})
        epoch, used = place_in(saved, self.size)
        if self.lanes and used and saved.get("rows") != self.batch_size:  # they would have no state
            epoch, used = epoch + 1, 0
        made = min(math.ceil(used / self.batch_size), self.steps_per_epoch)

        def read(step: int) -> Selection:
            selection = self[step]
            return selection._replace(position={**position, **selection.position})

        steps = itertools.count(epoch * self.steps_per_epoch + made)
        return (partial(read, step) for step in steps)
