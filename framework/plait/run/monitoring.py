"""Refusing a `monitor` that the run would never score, before it trains."""

import pytorch_lightning as pl
import torch

from plait.contract.task import main_metric
from plait.engine import logs
from plait.engine.plan import Plan
from plait.engine.processes.world import World
from plait.engine.scoring import Scorer, named_parts
from plait.errors import require, require_choice
from plait.run.planning import trial_step


def require_monitorable(plan: Plan, callbacks: list[pl.Callback]) -> None:
    model, task, held_out = plan.model, plan.model.task, plan.examples["validation"]
    if plan.monitor == main_metric(task) and not callbacks:
        return
    scorer, step = Scorer(model.eval(), World(torch.device("cpu"))), trial_step(model, held_out)
    scorer.update(step)
    scores = [
        name
        for name, value in scorer.finish(held_out).metrics.items()
        if isinstance(value, float | None) and not name.startswith("baseline_")
    ]
    model.train()
    losses = ["loss", *named_parts(step.batches[0].counts)]
    apart = [name for name in scores if name == "loss" or name in task.metrics]
    scores += [f"{source}/{name}" for source in plan.corpus.sources for name in apart]
    require_choice("monitor", plan.monitor, {*scores, main_metric(task)})
    require(
        plan.monitor.rpartition("/")[2] in (*task.metrics, *losses),
        f"monitor={plan.monitor} is not among the `metrics` of the task {task.name}, so it is not "
        "known which way is better. Declare it there.",
    )
    # A user's own callback may log what another one watches.
    if all(type(each).__module__.startswith("pytorch_lightning.") for each in callbacks):
        logged = [f"train/{name}" for name in (*losses, *logs.NAMES)]
        logged += ["step", *(f"validation/{name}" for name in scores)]
        for each in callbacks:
            if monitor := getattr(each, "monitor", None):
                require_choice(f"{type(each).__name__}'s monitor", monitor, logged)
