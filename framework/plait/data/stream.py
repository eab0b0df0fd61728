"""The batch plan of a corpus that is never read whole.

An epoch shuffles the shards and takes them in groups. A group's shards are read side by side,
in blocks of rows. Each block is prepared and shuffled on its own, so a position is four numbers:
epoch, group, block, and examples used. Every device follows the same stream.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from plait.contract.rows import Example, Row, labels_in
from plait.contract.task import Task
from plait.data.corpus import Corpus
from plait.data.pieces import pieces, size_of
from plait.data.plan import Selection
from plait.data.row_hashes import group_key
from plait.errors import PlaitError, require
from plait.sources.entries import Entry
from plait.sources.shards import Shard

GROUP = 8  # shards open at once
RUN = 64  # rows taken from one shard before turning to the next
BLOCK_CHARACTERS = 10_000_000


class Stream:
    def __init__(self, corpus: Corpus, task: Task, batch_size: int, seed: int) -> None:
        self.shards, self.reading = corpus.stream, corpus.reading
        self.task, self.batch_size, self.seed = task, batch_size, seed
        self.labels = {(name, label) for name, each in corpus.labels.items() for label in each}
        self.held_out = {
            key for split in corpus.kept_from_stream() for key in split.index["key"].tolist()
        }

    def selections(self, position: Sequence[int]) -> Iterator[Selection]:
        """Full steps without end, starting from a position that an earlier one gave."""
        examples = self._examples(*(position or (0, 0, 0, 0)))
        while True:
            taken, places = zip(*itertools.islice(examples, self.batch_size), strict=True)
            seeds = [(2, self.seed, *place) for place in places]
            yield Selection(taken, seeds, position=places[-1])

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
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.shards))
        for group, first in enumerate(range(0, len(order), GROUP)):
            if (epoch, group) < start[:2]:
                continue
            shards = [self.shards[number] for number in order[first : first + GROUP]]
            for block, rows in enumerate(self._blocks(shards)):
                place = (epoch, group, block)
                if place < start[:3]:
                    continue  # read past, but not tokenized
                examples = list(self.task.prepare(rows))
                shuffled = np.random.default_rng([self.seed, *place]).permutation(len(examples))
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
            if len(block) == self.reading.data.shuffle_rows or size >= BLOCK_CHARACTERS:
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
