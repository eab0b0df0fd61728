"""The steps of a run, as Lightning's loaders. One Lightning batch is one whole optimiser step."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import pytorch_lightning as pl
import torch

from plait.data.plan import Selection
from plait.data.steps import Collator, Step
from plait.data.stream import Stream
from plait.engine.plan import Plan
from plait.engine.processes.children import cores
from plait.engine.processes.workers import in_workers
from plait.engine.processes.world import World
from plait.engine.scoring import collator_for, evaluation_plan, limited
from plait.engine.state import RunState


@dataclass
class Loader:
    """Its length keeps Lightning from fetching a step before the last one is over."""

    count: int
    steps: Callable[[], Iterator[Step]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Step]:
        return self.steps()


class DataModule(pl.LightningDataModule):
    """The whole run is one Lightning epoch, which starts at whichever step comes next."""

    def __init__(
        self, plan: Plan, world: World, state: RunState, fetch: Callable[[Iterator[Step]], Step]
    ) -> None:
        """`fetch` is as `next`, but saves the run if that fails."""
        super().__init__()
        self.plan, self.world, self.state, self.fetch = plan, world, state, fetch
        self.config, self.steps, self.task = plan.config, plan.steps, plan.model.task
        held_out = plan.examples["validation"]
        self.validation = evaluation_plan(plan.model, held_out, plan.config.batch_size)
        self.workers = ExitStack()  # the run closes this, however it ends

    def train_dataloader(self) -> Loader:
        count = self.steps - self.state.step
        steps = self.workers.enter_context(closing(self._training_steps()))
        return Loader(count, lambda: (self.fetch(steps) for _ in range(count)))

    def val_dataloader(self) -> Loader:
        count = limited(self.validation.steps_per_epoch, self.config.trainer.limit_val_batches)
        collate = self._collator(training=False)
        return Loader(count, lambda: (collate(self.validation[step]) for step in range(count)))

    def _training_steps(self) -> Generator[Step, None, None]:
        workers = self.config.data.workers
        if workers is None:  # on a CPU the cores are better spent on the model
            workers = min(4, max(1, cores() // 2)) if self.world.device.type == "cuda" else 0
        if self.plan.corpus.stream:  # it is read in order, so by one process
            workers = min(1, workers)
        if workers:
            yield from in_workers([partial(self._every, n, workers) for n in range(workers)])
        else:
            yield from self._every(0, 1)

    def _every(self, offset: int, stride: int) -> Iterable[Step]:
        """One worker's share of the steps that are left."""
        config, collate = self.config, self._collator(training=True)
        numbers = range(self.state.step + offset, self.steps, stride)
        selections: Iterator[Selection] = (self.plan.batches[number] for number in numbers)
        if self.plan.corpus.stream:
            stream = Stream(self.plan.corpus, self.task, config.batch_size, config.seed)
            selections = stream.selections(self.state.position)
        for number, selection in zip(numbers, selections, strict=False):
            yield collate(selection, number / self.steps)

    def _collator(self, training: bool) -> Collator:
        return collator_for(self.task, training, self.config, self.world)

    def transfer_batch_to_device(
        self, batch: Step, device: torch.device, dataloader_idx: int
    ) -> Step:
        return batch.to(device)
