"""One device's share of a step, cut into micro-batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plait.contract.batch import Batch
from plait.contract.rows import size_of_example
from plait.contract.task import Task
from plait.contract.tokens import Tokens, send
from plait.contract.two_phases import TwoPhaseTask
from plait.data.plan import Position, Selection


class Share(NamedTuple):
    """The sequences that this device represents, of a step that every device has whole."""

    micro_batches: Sequence[Tokens]
    places: Tensor  # of their sequences in the step. Empty if this device runs a borrowed one.

    def to(self, device: torch.device) -> "Share":
        return Share([each.to(device) for each in self.micro_batches], send(self.places, device))


class Step(NamedTuple):
    batches: Sequence[Batch]
    lanes: Sequence[Sequence[int]]  # of each batch's rows; empty unless state is carried
    fresh: bool
    idle: bool  # this device has no rows, and runs a borrowed one that must not count
    position: Position
    tokens: int  # real ones, on this device
    share: Share | None = None  # under a two-phase loss, whose one batch is the whole step
    source: str = ""  # of a mixture, in evaluation

    def to(self, device: torch.device) -> "Step":
        if self.share is None:
            return self._replace(batches=[batch.to(device) for batch in self.batches])
        (whole,) = self.batches
        targets = {key: send(each, device) for key, each in whole.targets.items()}
        return self._replace(batches=[whole._replace(targets=targets)], share=self.share.to(device))


@dataclass
class Collator:
    task: Task
    training: bool
    micro_batch_size: int | None = None
    rank: int = 0
    world_size: int = 1
    micro_batch_tokens: int | None = None  # a longer example has a micro-batch to itself

    def __call__(self, selection: Selection, progress: float = 1.0) -> Step:
        if isinstance(self.task, TwoPhaseTask):
            return self._whole(selection, progress)
        sizes = list(map(size_of_example, selection.examples))
        groups, idle = self._divide(sizes, selection.lanes, selection.divided)
        idle = idle or selection.borrowed
        batches = [self._collate(selection, group, progress) for group in groups]
        lanes = groups if selection.lanes else []
        tokens = 0 if idle else sum(len(batch.tokens.real) for batch in batches)
        return Step(batches, lanes, selection.fresh, idle, selection.position, tokens)

    def _whole(self, selection: Selection, progress: float) -> Step:
        whole = self._collate(selection, list(range(len(selection.examples))), progress)
        sizes = whole.tokens.lengths
        groups, idle = self._divide(sizes, in_order=False)
        groups.reverse()  # the last is not replayed, so it should be a full one
        places = [] if idle else [place for group in groups for place in group]
        share = Share(list(map(whole.tokens.take, groups)), torch.tensor(places, dtype=torch.long))
        tokens = sum(sizes[place] for place in places)
        return Step([whole], [], selection.fresh, False, selection.position, tokens, share)

    def _divide(
        self, sizes: Sequence[int], in_order: bool, divided: bool = False
    ) -> tuple[list[list[int]], bool]:
        """The places in each of this device's micro-batches, and whether its one is borrowed."""
        order = list(range(len(sizes)))
        if not in_order:
            # Neighbours of like length need less padding, and the step's rows stay the same.
            order.sort(key=lambda place: -sizes[place])
        own = order if divided else order[self.rank :: self.world_size]
        most_rows = self.micro_batch_size or math.inf
        most_tokens = self.micro_batch_tokens or math.inf
        groups: list[list[int]] = []
        tokens = 0
        for place in own or order[-1:]:
            if not groups or len(groups[-1]) == most_rows or tokens + sizes[place] > most_tokens:
                groups.append([])
                tokens = 0
            groups[-1].append(place)
            tokens += sizes[place]
        return groups, not own

    def _collate(self, selection: Selection, places: list[int], progress: float) -> Batch:
        examples = [selection.examples[place] for place in places]
        seeds = [selection.seeds[place] for place in places]
        if type(self.task).draw is not Task.draw:
            examples = [
                self.task.draw(example, np.random.default_rng(seed), self.training, progress)
                for example, seed in zip(examples, seeds, strict=True)
            ]
        return self.task.collate(examples)._replace(progress=progress, seeds=seeds)
