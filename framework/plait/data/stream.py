"""The examples of a corpus that is never read whole.

Its shards are dealt to readers. A reader's epoch shuffles its shards and takes them in groups. A
group's shards are read side by side, in blocks of rows. Each block is prepared and shuffled on its
own, so a reader's place is four numbers: epoch, group, block, and examples used.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait.contract.rows import Example, Row, labels_in, size_of_example
from plait.contract.task import Task
from plait.data.corpus import Corpus
from plait.data.mixing import Item, Source
from plait.data.pieces import pieces, size_of
from plait.data.row_hashes import group_key
from plait.data.split import Split
from plait.errors import PlaitError, require
from plait.sources.entries import Entry
from plait.sources.shards import Shard

GROUP = 8  # shards open at once
RUN = 64  # rows taken from one shard before turning to the next
BLOCK_CHARACTERS = 10_000_000


def reader_key(fingerprint: str, number: int, readers: int) -> str:
    return f"{fingerprint} {number + 1}/{readers}"


def dealt(shards: Sequence[Shard], readers: int) -> list[list[int]]:
    """The numbers of each reader's shards. The largest go first, each to whoever has least."""
    hands: list[list[int]] = [[] for _ in range(readers)]
    totals = [0] * readers
    for number in sorted(range(len(shards)), key=lambda each: -shards[each].size):
        poorest = totals.index(min(totals))
        hands[poorest].append(number)
        totals[poorest] += shards[number].size or 1
    return [sorted(hand) for hand in hands]


class Stream(Source):
    def __init__(
        self, corpus: Corpus, task: Task, seed: int, readers: int, held_out: Sequence[Split]
    ) -> None:
        fingerprint = corpus.fingerprints()["train"]
        self.corpus, self.task, self.seed = corpus, task, seed
        self.keys = [reader_key(fingerprint, number, readers) for number in range(readers)]
        self.hands = dealt(corpus.stream, readers)
        self.held_out = {key for split in held_out for key in split.index["key"].tolist()}

    def read(self, reader: int, saved: Mapping[str, Any]) -> Iterator[Item]:
        return _Reader(self, reader).items(saved.get("place") or (0, 0, 0, 0))


class _Reader:
    def __init__(self, stream: Stream, number: int) -> None:
        corpus, readers = stream.corpus, len(stream.hands)
        self.shards = [corpus.stream[each] for each in stream.hands[number]]
        self.reading, self.task, self.held_out = corpus.reading, stream.task, stream.held_out
        self.labels = {(name, label) for name, each in corpus.labels.items() for label in each}
        self.seed = (stream.seed,) if readers == 1 else (stream.seed, readers, number)
        # Together the readers hold as much open, and in memory, as one would.
        self.group = max(1, GROUP // readers)
        self.block_rows = -(-self.reading.data.shuffle_rows // readers)
        self.block_characters = BLOCK_CHARACTERS // readers

    def items(self, start: Sequence[int]) -> Iterator[Item]:
        for example, place in self._examples(*start):
            yield Item(example, size_of_example(example), (2, *self.seed, *place), place)

    def _examples(self, *start: int) -> Iterator[tuple[Example, tuple[int, ...]]]:
        yield from self._epoch(start[0], start)
        for epoch in itertools.count(start[0] + 1):
            examples = self._epoch(epoch, start)
            first = next(examples, None)
            if first is None:  # or this loop would never end
                raise PlaitError(
                    f"{self.shards[0].name}: the stream holds no text to train on, other than "
                    "what is held out. Name data that has some."
                )
            yield first
            yield from examples

    def _epoch(
        self, epoch: int, start: tuple[int, ...]
    ) -> Iterator[tuple[Example, tuple[int, ...]]]:
        order = np.random.default_rng([*self.seed, epoch]).permutation(len(self.shards))
        for group, first in enumerate(range(0, len(order), self.group)):
            if (epoch, group) < start[:2]:
                continue
            shards = [self.shards[number] for number in order[first : first + self.group]]
            for block, rows in enumerate(self._blocks(shards)):
                place = (epoch, group, block)
                if place < start[:3]:
                    continue  # read past, but not tokenized
                examples = list(self.task.prepare(rows))
                shuffled = np.random.default_rng([*self.seed, *place]).permutation(len(examples))
                for used, number in enumerate(shuffled, 1):
                    if (*place, used) > start:
                        yield examples[number], (*place, used)

    def _blocks(self, shards: Sequence[Shard]) -> Iterator[list[Row]]:
        block: list[Row] = []
        size = 0
        for number, entry in enumerate(self._side_by_side(shards)):
            if self.held_out and group_key(entry.row, self.reading.group_by) in self.held_out:
                continue
            for name, label in labels_in(entry.row):
                require(
                    (name, label) in self.labels,
                    f"{entry.where}: the label {label!r} is not at the start of the stream, where "
                    "labels are collected. Shuffle the files, or turn data.streaming off.",
                )
            block.append(replace(entry.row, number=number))
            size += size_of(entry)
            if len(block) == self.block_rows or size >= self.block_characters:
                yield block
                block, size = [], 0
        if block:
            yield block

    def _side_by_side(self, shards: Sequence[Shard]) -> Iterator[Entry]:
        readers = [pieces(self._read(shard), self.reading) for shard in shards]
        while runs := [run for each in readers if (run := list(itertools.islice(each, RUN)))]:
            for first, *rest in runs:
                yield first._replace(row=replace(first.row, follows=False))
                yield from rest

    def _read(self, shard: Shard) -> Iterator[Entry]:
        _require_whole(shard)
        yield from shard.read(self.reading)
        _require_whole(shard)


def _require_whole(shard: Shard) -> None:
    path = shard.path
    require(
        path is None or (path.is_file() and path.stat().st_size >= shard.size),
        f"{path} has been cut short or removed since this run began. Restore it.",
    )
