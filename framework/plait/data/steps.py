"""One device's share of a step, cut into micro-batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from plait.contract.batch import Batch
from plait.contract.rows import size_of_example
from plait.contract.task import Task
from plait.data.plan import Selection


class Step(NamedTuple):
    batches: Sequence[Batch]
    lanes: Sequence[Sequence[int]]  # of each batch's rows; empty unless state is carried
    fresh: bool
    idle: bool  # this device has no rows, and runs a borrowed one that must not count
    position: Sequence[int]

    def to(self, device: torch.device) -> "Step":
        return self._replace(batches=[batch.to(device) for batch in self.batches])


@dataclass
class Collator:
    task: Task
    training: bool
    micro_batch_size: int | None = None
    rank: int = 0
    world_size: int = 1
    micro_batch_tokens: int | None = None  # a longer example has a micro-batch to itself

    def __call__(self, selection: Selection, progress: float = 1.0) -> Step:
        examples = selection.examples
        order, sizes = list(range(len(examples))), list(map(size_of_example, examples))
        if not selection.lanes and not self.task.couples_rows:
            # Neighbours of like length need less padding, and the step's rows stay the same.
            order.sort(key=lambda place: -sizes[place])
        own = order[self.rank :: self.world_size]
        groups = self._groups(own or order[-1:], sizes)
        batches = [self._collate(selection, group, progress) for group in groups]
        lanes = groups if selection.lanes else []
        return Step(batches, lanes, selection.fresh, not own, selection.position)

    def _groups(self, places: list[int], sizes: list[int]) -> list[list[int]]:
        most_rows = self.micro_batch_size or math.inf
        most_tokens = self.micro_batch_tokens or math.inf
        groups: list[list[int]] = []
        tokens = 0
        for place in places:
            if not groups or len(groups[-1]) == most_rows or tokens + sizes[place] > most_tokens:
                groups.append([])
                tokens = 0
            groups[-1].append(place)
            tokens += sizes[place]
        return groups

    def _collate(self, selection: Selection, places: list[int], progress: float) -> Batch:
        examples = [selection.examples[place] for place in places]
        seeds = [selection.seeds[place] for place in places]
        if type(self.task).draw is not Task.draw:
            examples = [
                self.task.draw(example, np.random.default_rng(seed), self.training, progress)
                for example, seed in zip(examples, seeds, strict=True)
            ]
        return self.task.collate(examples)._replace(progress=progress, seeds=seeds)
