"""The optimiser step. Its result does not depend on how its rows are divided."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from plait.config.schema import Config
from plait.data.steps import Step
from plait.engine.folder import RunFolder
from plait.engine.lanes import Lanes
from plait.engine.optim import build_optimizer
from plait.engine.processes.world import World
from plait.engine.scoring import Scorer
from plait.engine.state import RunState
from plait.model.model import Model


class Module(pl.LightningModule):
    def __init__(
        self,
        config: Config,
        model: Model,
        world: World,
        folder: RunFolder,
        state: RunState,
        steps: int,
        rows: int,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config, self.model, self.world, self.state = config, model, world, state
        self.folder, self.steps, self.validation_rows = folder, steps, rows
        self.lanes = Lanes()
        self.pending: list[Tensor] = []  # this device's part of each step's loss, not yet read
        self.validation: dict[str, Any] = {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.config.optim, self.model)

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
        *counts, tokens = world.add_up([*counts, sum(len(batch.tokens.real) for batch in own)])
        weights = [0.0 if step.idle or not count else 1 / count for count in counts]

        parts = []
        outputs = self.lanes.run(self.model, step)
        for remaining in reversed(range(len(step.batches))):
            block = remaining and world.size > 1  # gradients cross devices once, at the end
            with self.trainer.strategy.block_backward_sync() if block else nullcontext():  # type: ignore[attr-defined]
                losses = next(outputs)[1].losses
                loss = torch.stack(
                    [losses[name] * weight for name, weight in zip(names, weights, strict=True)]
                ).sum()
                self.manual_backward(loss * world.size)  # DDP averages, and we want the sum
            parts.append(loss.detach())

        optimizer: Any = self.optimizers()
        optimizer.step()
        optimizer.zero_grad()
        state.step, state.position = state.step + 1, list(step.position)
        state.tokens += int(tokens)
        self.pending.append(torch.stack(parts).sum())
        if state.step == 1:
            (state.first_loss,) = world.add_up([self.pending[-1].item()])
        return self.pending[-1]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not self.config.optim.clip:
            return
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler and getattr(optimizer, "_step_supports_amp_scaling", False):
            scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimiser: too late
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        torch.nn.utils.clip_grad_norm_(
            parameters, self.config.optim.clip, foreach=self.device.type != "mps"
        )

    def take_loss(self) -> float:
        """The mean loss of the steps since the last call. This waits for the device."""
        losses, self.pending = self.pending, []
        return self.world.add_up([torch.stack(losses).mean().item()])[0]

    def on_validation_epoch_start(self) -> None:
        self.scorer = Scorer(self.model, self.world)

    def validation_step(self, step: Step) -> None:
        self.scorer.update(step)

    def finish_validation(self) -> dict[str, Any]:
        self.validation = self.scorer.metrics(self.validation_rows)
        for name, value in self.validation.items():
            if isinstance(value, float):  # for callbacks that monitor a metric
                self.log(f"validation/{name}", value, logger=False)
        return self.validation
