"""The optimiser step. Its result does not depend on how its rows are divided."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from plait.data.steps import Step
from plait.engine.folder import RunFolder
from plait.engine.gradients import clip_or_drop
from plait.engine.lanes import Lanes
from plait.engine.optim import build_optimizer
from plait.engine.plan import Plan
from plait.engine.processes.world import World
from plait.engine.scoring import Scorer, named_parts
from plait.errors import require


def _refuse_gradient(task: str, parameter: str, gradient: Tensor | None) -> None:
    require(
        gradient is None,
        f"A loss has reached {parameter}, which is not being trained, since the trial batches did "
        f"not use it. Set trains_whole_encoder = True on the task {task}, and start a new run.",
    )


class Module(pl.LightningModule):
    def __init__(self, plan: Plan, world: World, folder: RunFolder) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config, self.model, self.steps = plan.config, plan.model, plan.steps
        self.monitor, self.encoder_layers, self.unreached = (
            plan.monitor,
            plan.layers,
            plan.unreached,
        )
        self.companions = plan.companions
        self.held_out = plan.examples["validation"]
        self.world, self.folder, self.state = world, folder, plan.state
        self.token_work = plan.token_work
        self.lanes = Lanes(world)
        # This device's part of each step's losses, by the name that they are logged under.
        self.pending: list[dict[str, Tensor]] = []
        self.norms: list[Tensor] = []  # of the same steps' gradients
        self.validation: dict[str, Any] = {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.config.optim, self.model, self.encoder_layers)

    def on_train_start(self) -> None:
        """The optimiser and DDP have left these out by now. No later loss may rely on them."""
        for name in self.unreached:
            parameter = self.model.get_parameter(name).requires_grad_()
            parameter.register_hook(partial(_refuse_gradient, self.model.task.name, name))

    def training_step(self, step: Step) -> Tensor:
        config, state, world = self.config, self.state, self.world
        # Dropout follows from the step, so a resume needs no saved generator.
        seed = np.random.SeedSequence([config.seed, state.step, world.rank]).generate_state(1)[0]
        torch.default_generator.manual_seed(int(seed))
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(int(seed))

        names = list(step.batches[0].counts)
        own = [] if step.idle else step.batches
        counts = [sum(batch.counts[name] for batch in own) for name in names]
        *counts, tokens = world.add_up([*counts, step.tokens])
        shares = {
            name: 0.0 if step.idle or not count else 1 / count
            for name, count in zip(names, counts, strict=True)
        }
        weights = self.model.task.loss_weights(step.batches[0].progress)

        logged = []
        outputs = self.lanes.run(self.model, step)
        for remaining in reversed(range(len(step.batches))):
            block = remaining and world.size > 1  # gradients cross devices once, at the end
            with self.trainer.strategy.block_backward_sync() if block else nullcontext():  # type: ignore[attr-defined]
                sums = next(outputs)[1].losses
                means = {name: sums[name] * shares[name] for name in names}
                loss = torch.stack([means[name] * weights.get(name, 1) for name in names]).sum()
                self.manual_backward(loss * world.size)  # DDP averages, and we want the sum
            logged.append({"loss": loss, **named_parts(means)})

        optimizer: Any = self.optimizers()
        self.norms.append(loss.new_zeros(()))  # which the step replaces, by calling the next method
        optimizer.step()
        optimizer.zero_grad()
        state.step, state.position = state.step + 1, dict(step.position)
        state.tokens += int(tokens)
        self.pending.append({name: each.sum() for name, each in _stacked(logged).items()})
        if state.step == 1:
            (first,) = world.add_up([self.pending[-1]["loss"].item()])
            state.first_loss = first if math.isfinite(first) else None
        return self.pending[-1]["loss"]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        self.norms[-1] = clip_or_drop(optimizer, self.config.optim.clip, scaler)

    def take_steps(self) -> tuple[list[float], dict[str, float]]:
        """Each step's gradient norm since the last call, and the mean losses of those that counted.

        This waits for the device.
        """
        norms = torch.stack(self.norms).tolist()
        made = [each for each, norm in zip(self.pending, norms, strict=True) if math.isfinite(norm)]
        losses, self.pending, self.norms = _stacked(made), [], []
        means = self.world.add_up([each.mean().item() for each in losses.values()])
        return norms, dict(zip(losses, means, strict=True))

    def on_validation_epoch_start(self) -> None:
        self.scorer = Scorer(self.model, self.world)

    def validation_step(self, step: Step) -> None:
        self.scorer.update(step)

    def finish_validation(self) -> dict[str, Any]:
        self.validation = self.scorer.finish(self.held_out, tune=True).metrics
        require(
            self.monitor in self.validation,
            f"The task {self.model.task.name} declares the metric {self.monitor}, and its score "
            "does not return it.",
        )
        for name, value in self.validation.items():
            if isinstance(value, float):  # for callbacks that monitor a metric
                self.log(f"validation/{name}", value, logger=False)
        return self.validation


def _stacked(losses: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    names = dict.fromkeys(name for each in losses for name in each)
    return {n: torch.stack([each[n].detach() for each in losses if n in each]) for n in names}
