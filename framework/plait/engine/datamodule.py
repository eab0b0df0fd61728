"""The steps of a run, as Lightning's loaders. One Lightning batch is one whole optimiser step."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import pytorch_lightning as pl
import torch

from plait.contract.two_phases import TwoPhaseTask
from plait.data.mixing import Mixture
from plait.data.plan import Selection
from plait.data.steps import Step
from plait.engine.plan import Plan
from plait.engine.processes.children import cores
from plait.engine.processes.workers import in_workers
from plait.engine.processes.world import World
from plait.engine.scoring import collator_for, evaluation_steps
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
        self.workers = ExitStack()  # the run closes this, however it ends

    def train_dataloader(self) -> Loader:
        count = self.steps - self.state.step
        steps = self.workers.enter_context(closing(self._training_steps()))
        return Loader(count, lambda: (self.fetch(steps) for _ in range(count)))

    def val_dataloader(self) -> Loader:
        plan, limit = self.plan, self.config.trainer.limit_val_batches
        steps = evaluation_steps(
            plan.model, plan.examples["validation"], self.world, self.config, limit
        )
        return Loader(len(steps), lambda: (make() for make in steps))

    def _training_steps(self) -> Generator[Step, None, None]:
        workers = self.config.data.workers
        if workers is None:  # on a CPU the cores are better spent on the model
            workers = min(4, max(1, cores() // 2)) if self.world.device.type == "cuda" else 0
        if self.plan.corpus.is_streamed:  # it is read in order, so by one process
            workers = min(1, workers)
        if workers:
            yield from in_workers([partial(self._every, n, workers) for n in range(workers)])
        else:
            yield from self._every(0, 1)

    def _every(self, offset: int, stride: int) -> Iterable[Step]:
        """One worker's share of the steps that are left."""
        collate = collator_for(self.task, True, self.config, self.world)
        lead = self.state.lead
        numbers = zip(range(self.state.step, self.steps), self._selections(), strict=False)
        for number, select in itertools.islice(numbers, offset, None, stride):
            yield collate(select(), (number + lead) / (self.steps + lead))

    def _selections(self) -> Iterator[Callable[[], Selection]]:
        batches, world = self.plan.batches, self.world
        if isinstance(batches, Mixture) and not isinstance(self.task, TwoPhaseTask):
            return batches.steps_from(self.state.position, world.rank, world.size)
        return batches.steps_from(self.state.position)  # whole steps, for the collator to divide

    def transfer_batch_to_device(
        self, batch: Step, device: torch.device, dataloader_idx: int
    ) -> Step:
        return batch.to(device)
