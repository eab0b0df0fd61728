"""The steps of a run, as Lightning's loaders. One Lightning batch is one whole optimiser step."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import pytorch_lightning as pl
import torch

from plait.config.schema import Config
from plait.data.plan import BatchPlan
from plait.data.steps import Collator, Step
from plait.data.stream import Stream
from plait.engine.plan import Prepared
from plait.engine.processes.children import cores
from plait.engine.processes.workers import in_workers
from plait.engine.processes.world import World
from plait.engine.scoring import evaluation_plan, limited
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

    steps: int  # the run's length
    fetch: Callable[[Iterator[Step]], Step]  # as `next`, but it saves the run if that fails

    def __init__(self, config: Config, prepared: Prepared, world: World, state: RunState) -> None:
        super().__init__()
        self.config, self.world, self.state = config, world, state
        self.model, self.corpus = model, _ = prepared.model, prepared.corpus
        train = prepared.examples["train"]
        lanes = model.task.carries_state(model.encoder)
        self.plan = BatchPlan(train.take, len(train), config.batch_size, config.seed, lanes)
        self.plan.limit = limited(self.plan.steps_per_epoch, config.trainer.limit_train_batches)
        self.validation = evaluation_plan(model, prepared.examples["validation"], config.batch_size)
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
        if self.corpus.stream:  # it is read in order, so by one process
            workers = min(1, workers)
        if workers:
            yield from in_workers([partial(self._every, n, workers) for n in range(workers)])
        else:
            yield from self._every(0, 1)

    def _every(self, offset: int, stride: int) -> Iterable[Step]:
        """One worker's share of the steps that are left."""
        config, collate = self.config, self._collator(training=True)
        numbers = range(self.state.step + offset, self.steps, stride)
        if not self.corpus.stream:
            return (collate(self.plan[number]) for number in numbers)
        stream = Stream(self.corpus, self.model.task, config.batch_size, config.seed)
        return map(collate, itertools.islice(stream.selections(self.state.position), len(numbers)))

    def _collator(self, training: bool) -> Collator:
        world = self.world
        return Collator(
            self.model.task, training, self.config.micro_batch_size, world.rank, world.size
        )

    def transfer_batch_to_device(
        self, batch: Step, device: torch.device, dataloader_idx: int
    ) -> Step:
        return batch.to(device)
