"""The batch plan of mixtures, streams and steps that are counted in tokens.

Each corpus has one or more readers, which give examples without end. A reader is owed its share of
every step, and what it takes too much or too little is carried to the next. No reader's part rests
on what another has read, so a device runs only the readers whose examples it trains on.
"""

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from plait.contract.rows import Example
from plait.data.plan import Position, Selection, order_of, place_in


class Item(NamedTuple):
    content: Any  # the example, or what its source needs to load it
    size: int  # in tokens
    seed: Sequence[int]
    place: Sequence[int]  # from which its reader goes on


class Source(ABC):
    keys: Sequence[str]  # of each of its readers, in a Position

    @abstractmethod
    def read(self, reader: int, saved: Mapping[str, Any]) -> Iterator[Item]:
        """`saved` is that reader's entry in a Position."""

    def load(self, contents: list[Any]) -> list[Example]:
        return contents

    def teams(self, devices: int) -> int:
        """Into how many equal parts both its readers and the devices divide."""
        return math.gcd(len(self.keys), devices)


@dataclass
class Shuffled(Source):
    """Cached examples, in the order and with the randomness that a BatchPlan gives them."""

    take: Callable[[Sequence[int]], list[Example]]
    sizes: Any  # an array of each example's tokens
    seed: int
    keys: Sequence[str]

    def read(self, reader: int, saved: Mapping[str, Any]) -> Iterator[Item]:
        size = len(self.sizes)
        first, skipped = place_in(saved, size)
        for epoch in itertools.count(first):
            start = skipped if epoch == first else 0
            for used, number in enumerate(order_of(self.seed, epoch, size)[start:], start + 1):
                seed = 1, self.seed, epoch, int(number)
                yield Item(int(number), int(self.sizes[number]), seed, (epoch, used, size))

    def load(self, contents: list[Any]) -> list[Example]:
        return self.take(contents)


@dataclass
class _Reader:
    source: Source
    key: str
    quota: float  # of each step
    owed: float
    items: Iterator[Item] | None  # None if it is left to other devices
    place: Sequence[int]


@dataclass
class Mixture:
    sources: Sequence[Source]
    quotas: Sequence[float]  # each source's part of a step
    in_tokens: bool  # or else in rows
    row_sizes: Sequence[float]  # each source's mean
    spare: Example  # for a device to run when it has no other

    def steps_from(
        self, position: Position, rank: int = 0, devices: int = 1
    ) -> Iterator[Callable[[], Selection]]:
        """This device's part of each step. It is loaded only if it is called."""
        readers = list(self._readers(position, rank, devices))
        keys = {reader.key for reader in readers}
        # Those of an earlier mixture, to which a later branch may return.
        unused = {key: each for key, each in position.items() if key not in keys}
        while True:
            for reader in readers:
                reader.owed += reader.quota
            taken = self._take_tokens(readers) if self.in_tokens else self._take_rows(readers)
            after = {
                each.key: {"place": list(each.place), "owed": each.owed, "quota": each.quota}
                for each in readers
                if each.items
            }
            parts = [
                [item for each in readers if each.source is source for item in taken[each.key]]
                for source in self.sources
            ]
            yield partial(self._load, parts, unused | after, rank, devices)

    def _readers(self, position: Position, rank: int, devices: int) -> Iterator[_Reader]:
        for source, whole, row in zip(self.sources, self.quotas, self.row_sizes, strict=True):
            quota, teams = whole / len(source.keys), source.teams(devices)
            for number, key in enumerate(source.keys):
                saved = position.get(key, {})
                items = source.read(number, saved) if number % teams == rank % teams else None
                # Readers start out of step, or all would take their one row more together.
                first = -row * number / len(source.keys) if self.in_tokens else 0.0
                owed = saved["owed"] if saved.get("quota") == quota else first
                yield _Reader(source, key, quota, owed, items, saved.get("place", ()))

    def _take_tokens(self, readers: list[_Reader]) -> dict[str, list[Item]]:
        largest = max(readers, key=lambda each: each.quota)  # it sees that no step is empty
        taken: dict[str, list[Item]] = {each.key: [] for each in readers}
        for reader in readers:
            own = taken[reader.key]
            while reader.items and (reader.owed > 0 or (reader is largest and not own)):
                own.append(next(reader.items))
                reader.owed, reader.place = reader.owed - own[-1].size, own[-1].place
        return taken

    def _take_rows(self, readers: list[_Reader]) -> dict[str, list[Item]]:
        """Each row goes to the reader that is owed most, as every device can work out."""
        taken: dict[str, list[Item]] = {each.key: [] for each in readers}
        waiting = sorted((-each.owed, number) for number, each in enumerate(readers))
        for _ in range(round(sum(self.quotas))):
            reader = readers[number := waiting[0][1]]
            reader.owed -= 1
            heapq.heapreplace(waiting, (-reader.owed, number))
            if reader.items:
                taken[reader.key].append(item := next(reader.items))
                reader.place = item.place
        return taken

    def _load(
        self, parts: list[list[Item]], position: Position, rank: int, devices: int
    ) -> Selection:
        examples, seeds = [], []
        for number, (source, items) in enumerate(zip(self.sources, parts, strict=True)):
            # The devices that run the same readers deal the examples out, the longest first.
            teams = source.teams(devices)
            members = devices // teams
            ranked = sorted(items, key=lambda item: -item.size) if members > 1 else items
            own = ranked[(rank // teams + number) % members :: members]
            examples += source.load([item.content for item in own])
            seeds += [item.seed for item in own]
        if not examples:
            return Selection([self.spare], [(0,)], position=position, divided=True, borrowed=True)
        return Selection(examples, seeds, position=position, divided=True)
