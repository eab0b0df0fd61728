"""Scoring a split: every row counts once, and sums cross devices before anything is divided."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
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
from plait.data.pooled import PooledSplit, parts_of
from plait.data.split import Split
from plait.data.steps import Collator, Step
from plait.engine.lanes import Lanes
from plait.engine.processes.world import World
from plait.model.model import Model

Loss = TypeVar("Loss", float, Tensor)
Part = tuple[dict[str, list[float]], dict[str, Tensor]]  # sums with their counts, and records
EVALUATION_ROWS = 256  # that a two-phase loss compares, so that no score depends on the batch size


def named_parts(losses: dict[str, Loss]) -> dict[str, Loss]:
    """Each of several losses under the name that it is logged by. A lone one is just `loss`."""
    return {f"{name}_loss": each for name, each in losses.items()} if len(losses) > 1 else {}


class Scored(NamedTuple):
    metrics: dict[str, Any]
    records: Records


class _Tally:
    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = {}  # each loss's sum and count
        self.records: dict[str, list[Tensor]] = defaultdict(list)


class Scorer:
    """A mixture's sources are scored in one pass, each apart and all together."""

    def __init__(self, model: Model, world: World) -> None:
        self.model, self.world = model, world
        self.lanes = Lanes(world)
        self.tallies: dict[str, _Tally] = defaultdict(_Tally)  # by source

    @torch.no_grad()
    def update(self, step: Step) -> None:
        tally = self.tallies[step.source]
        for batch, output in [] if step.idle else self.lanes.run(self.model, step):
            for name, loss in output.losses.items():
                total, count = tally.totals.get(name, (0.0, 0.0))
                tally.totals[name] = [total + loss.item(), count + batch.counts[name]]
            for name, record in output.records.items():
                tally.records[name].append(record.cpu())

    def _gathered(self, source: str) -> list[Part]:
        """What each process has of it."""
        tally = self.tallies.pop(source)
        own = {name: torch.cat(tally.records.pop(name)) for name in list(tally.records)}
        return self.world.gather((tally.totals, own))

    def gather(self, split: Split) -> tuple[dict[str, float], Records]:
        """Each loss's mean, and the records. They are the same on every process."""
        return _joined(self._gathered(""), split)

    def finish(self, examples: Examples, tune: bool = False) -> Scored:
        """A score that is undefined or not finite is None."""
        found = {source: self._gathered(source) for source in list(self.tallies)}
        split, parts = examples.split, found.pop("", None)
        if parts is None:
            assert isinstance(split, PooledSplit)
            parts = [_renumbered(n, split.offsets[name]) for name in found for n in found[name]]
        whole = self._scored(parts, split, tune)
        for source, own in found.items():
            scores = self._scored(own, scored_parts(examples)[source].split, False).metrics
            names = filter(scores.__contains__, dict.fromkeys(["loss", *self.model.task.metrics]))
            whole.metrics.update({f"{source}/{name}": scores[name] for name in names})
        return whole

    def _scored(self, parts: list[Part], split: Split, tune: bool) -> Scored:
        task, head = self.model.task, self.model.head
        losses, joined = _joined(parts, split)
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


def _joined(parts: list[Part], split: Split) -> tuple[dict[str, float], Records]:
    totals, records = zip(*parts, strict=True)
    losses = {}
    for name in totals[0]:
        total, count = map(sum, zip(*(each[name] for each in totals if each), strict=True))
        losses[name] = total / count if count else 0.0
    first, *others = [each for each in records if each] or [{}]
    if others:
        first = {name: torch.cat([each[name] for each in (first, *others)]) for name in first}
    return losses, Records(first, split)


def _renumbered(part: Part, offset: int) -> Part:
    totals, records = part
    return totals, records | {name: records[name] + offset for name in records.keys() & {"row"}}


def scored_parts(examples: Examples) -> Mapping[str, Examples]:
    return {**parts_of(examples), **examples.beside}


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


def evaluation_steps(
    model: Model, examples: Examples, world: World, config: Config, limit: int | float | None
) -> list[Callable[[], Step]]:
    """Each makes its step when it is called. The `limit` is for each source of a mixture."""
    collate = collator_for(model.task, False, config, world)

    def make(source: str, plan: BatchPlan, step: int) -> Step:
        return collate(plan[step])._replace(source=source)

    steps: list[Callable[[], Step]] = []
    for source, part in scored_parts(examples).items():
        rows = config.batch_tokens and max(1, int(config.batch_tokens / part.mean_size))
        plan = evaluation_plan(model, part, rows or config.batch_size)
        count = limited(plan.steps_per_epoch, limit)
        steps += [partial(make, source, plan, step) for step in range(count)]
    return steps


def score(
    model: Model, examples: Examples, world: World, config: Config, limit: int | float | None = None
) -> Scored:
    return evaluated(model, examples, world, config, limit).finish(examples)


def evaluated(
    model: Model, examples: Examples, world: World, config: Config, limit: int | float | None = None
) -> Scorer:
    steps = evaluation_steps(model, examples, world, config, limit)
    scorer = Scorer(model.to(world.device).eval(), world)
    with progress_bar() as bar:
        job = bar.add_task("Scoring", total=len(steps), detail="")
        for make in steps:
            scorer.update(make().to(world.device))
            bar.advance(job)
    return scorer
