"""Scoring a split: every row counts once, and sums cross devices before anything is divided."""

import math
from collections import defaultdict
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from plait.config.schema import Config
from plait.console import progress_bar
from plait.contract.batch import Records
from plait.contract.task import Task
from plait.contract.two_phases import TwoPhaseTask
from plait.data.examples import Examples
from plait.data.plan import BatchPlan
from plait.data.split import Split
from plait.data.steps import Collator, Step
from plait.engine.lanes import Lanes
from plait.engine.processes.world import World
from plait.model.model import Model

Loss = TypeVar("Loss", float, Tensor)
EVALUATION_ROWS = 256  # that a two-phase loss compares, so that no score depends on the batch size


def named_parts(losses: dict[str, Loss]) -> dict[str, Loss]:
    """Each of several losses under the name that it is logged by. A lone one is just `loss`."""
    return {f"{name}_loss": each for name, each in losses.items()} if len(losses) > 1 else {}


class Scored(NamedTuple):
    metrics: dict[str, Any]
    records: Records


class Scorer:
    def __init__(self, model: Model, world: World) -> None:
        self.model, self.world = model, world
        self.lanes = Lanes(world)
        self.totals: dict[str, list[float]] = {}  # each loss's sum and count
        self.records: dict[str, list[Tensor]] = defaultdict(list)

    @torch.no_grad()
    def update(self, step: Step) -> None:
        for batch, output in [] if step.idle else self.lanes.run(self.model, step):
            for name, loss in output.losses.items():
                total, count = self.totals.get(name, (0.0, 0.0))
                self.totals[name] = [total + loss.item(), count + batch.counts[name]]
            for name, record in output.records.items():
                self.records[name].append(record.cpu())

    def gather(self, split: Split) -> tuple[dict[str, float], Records]:
        """Each loss's mean, and the records. They are the same on every process."""
        own = {name: torch.cat(self.records.pop(name)) for name in list(self.records)}
        totals, records = zip(*self.world.gather((self.totals, own)), strict=True)
        losses = {}
        for name in totals[0]:
            total, count = map(sum, zip(*(each[name] for each in totals if each), strict=True))
            losses[name] = total / count if count else 0.0
        first, *others = [each for each in records if each] or [own]
        if others:
            first = {name: torch.cat([each[name] for each in (first, *others)]) for name in first}
        return losses, Records(first, split)

    def finish(self, split: Split, tune: bool = False) -> Scored:
        """A score that is undefined or not finite is None."""
        task, head = self.model.task, self.model.head
        losses, joined = self.gather(split)
        weights = task.loss_weights(1.0)
        loss = sum(each * weights.get(name, 1) for name, each in losses.items())
        if tune and math.isfinite(loss):
            task.tune(head, joined)
        metrics = {"rows": split.rows, "loss": loss, **named_parts(losses)}
        metrics |= task.score(head, joined, losses)
        finite = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in metrics.items()
        }
        return Scored(finite, joined)


def collator_for(task: Task, training: bool, config: Config, world: World) -> Collator:
    rows, tokens = config.micro_batch_size, config.micro_batch_tokens
    return Collator(task, training, rows, world.rank, world.size, tokens)


def evaluation_plan(model: Model, examples: Examples, batch_size: int) -> BatchPlan:
    if isinstance(model.task, TwoPhaseTask):
        batch_size = EVALUATION_ROWS
    return BatchPlan(
        examples.take, len(examples), batch_size, None, model.task.carries_state(model.encoder)
    )


def limited(steps: int, limit: int | float | None) -> int:
    """How many of an epoch's steps a count or a share leaves: at least one."""
    if limit is None:
        return steps
    return max(1, min(steps, limit) if isinstance(limit, int) else int(steps * limit))


def score(
    model: Model, examples: Examples, world: World, config: Config, limit: int | float | None = None
) -> Scored:
    return evaluated(model, examples, world, config, limit).finish(examples.split)


def evaluated(
    model: Model, examples: Examples, world: World, config: Config, limit: int | float | None = None
) -> Scorer:
    plan = evaluation_plan(model, examples, config.batch_size)
    steps = limited(plan.steps_per_epoch, limit)
    collate = collator_for(model.task, False, config, world)
    scorer = Scorer(model.to(world.device).eval(), world)
    with progress_bar() as bar:
        job = bar.add_task("Scoring", total=steps, detail="")
        for step in range(steps):
            scorer.update(collate(plan[step]).to(world.device))
            bar.advance(job)
    return scorer
