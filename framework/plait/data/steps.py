"""One device's share of a step, cut into micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from plait.contract.batch import Batch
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

    def __call__(self, selection: Selection, progress: float = 1.0) -> Step:
        examples = selection.examples
        order = list(range(len(examples)))
        if not selection.lanes and not self.task.couples_rows:
            # Neighbours of like length need less padding, and the step's rows stay the same.
            order.sort(key=lambda place: -len(examples[place]["ids"]))
        own = order[self.rank :: self.world_size]
        places = own or order[-1:]
        size = self.micro_batch_size or len(places)
        groups = [places[start : start + size] for start in range(0, len(places), size)]
        batches = [self._collate(selection, group, progress) for group in groups]
        lanes = groups if selection.lanes else []
        return Step(batches, lanes, selection.fresh, not own, selection.position)

    def _collate(self, selection: Selection, places: list[int], progress: float) -> Batch:
        examples = [selection.examples[place] for place in places]
        seeds = [selection.seeds[place] for place in places]
        if type(self.task).draw is not Task.draw:
            examples = [
                self.task.draw(example, np.random.default_rng(seed), self.training, progress)
                for example, seed in zip(examples, seeds, strict=True)
            ]
        return self.task.collate(examples)._replace(progress=progress, seeds=seeds)
