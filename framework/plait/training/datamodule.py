"""The steps of a run, as Lightning's loaders. One Lightning batch is one whole optimiser step."""

import itertools
import signal
from collections.abc import Iterator
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from plait.config.schema import Config
from plait.data.plan import Plan
from plait.data.steps import Divider, Step
from plait.data.stream import Stream
from plait.errors import PlaitError
from plait.processes.children import STOP_SIGNALS, cores
from plait.processes.world import World
from plait.training.preparation import Prepared
from plait.training.scoring import evaluation_plan
from plait.training.state import RunState


class StreamSteps(torch.utils.data.IterableDataset[Any]):
    def __init__(self, stream: Stream, position: list[int], count: int) -> None:
        self.stream, self.position, self.count = stream, position, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from itertools.islice(self.stream.selections(self.position), self.count)
        except PlaitError as error:  # raised in a worker, it would come wrapped in a traceback
            yield error


def _limited(steps: int, limit: int | float | None) -> int:
    if limit is None:
        return steps
    return min(steps, limit) if isinstance(limit, int) else max(bool(limit), int(steps * limit))


class DataModule(pl.LightningDataModule):
    """The whole run is one Lightning epoch, which starts at whichever step comes next."""

    steps: int  # the run's length

    def __init__(self, config: Config, prepared: Prepared, world: World, state: RunState) -> None:
        super().__init__()
        self.config, self.world, self.state = config, world, state
        self.model, self.corpus = model, _ = prepared.model, prepared.corpus
        train = prepared.examples["train"]
        lanes = model.task.carries_state(model.encoder)
        self.plan = Plan(train.take, len(train), config.batch_size, config.seed, lanes)
        self.plan.limit = _limited(self.plan.steps_per_epoch, config.trainer.limit_train_batches)
        self.validation = evaluation_plan(model, prepared.examples["validation"], config.batch_size)

    def train_dataloader(self) -> DataLoader[Step]:
        workers = self.config.data.workers
        if workers is None:  # on a CPU the cores are better spent on the model
            workers = min(4, max(1, cores() // 2)) if self.world.device.type == "cuda" else 0
        if self.corpus.stream:
            stream = Stream(self.corpus, self.model.task, self.config.batch_size, self.config.seed)
            steps = StreamSteps(stream, self.state.position, self.steps - self.state.step)
            return self._loader(steps, True, workers=min(1, workers))
        return self._loader(self.plan, True, range(self.state.step, self.steps), workers)

    def val_dataloader(self) -> DataLoader[Step]:
        count = _limited(self.validation.steps_per_epoch, self.config.trainer.limit_val_batches)
        return self._loader(self.validation, False, range(max(1, count)))

    def _loader(
        self, source: Any, training: bool, steps: range | None = None, workers: int = 0
    ) -> DataLoader[Step]:
        world = self.world
        divide = Divider(
            self.model.task, training, self.config.micro_batch_size, world.rank, world.size
        )
        return DataLoader(
            source,
            batch_size=None,
            sampler=steps,
            collate_fn=lambda each: each if isinstance(each, PlaitError) else divide(each),  # type: ignore[arg-type]
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,  # plugins need no second import
            worker_init_fn=_ignore_stop_signals,
            pin_memory=world.device.type == "cuda",
            generator=torch.Generator(),  # or starting a loader would draw from dropout's
        )

    def transfer_batch_to_device(
        self, batch: Step | PlaitError, device: torch.device, dataloader_idx: int
    ) -> Step:
        if isinstance(batch, PlaitError):
            raise batch
        return batch.to(device)


def _ignore_stop_signals(worker: int) -> None:
    """A signal to the whole job must leave the workers alive until the checkpoint is saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
