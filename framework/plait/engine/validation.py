"""What follows each step: logging, validation, early stopping and the history of scores."""

import math
import sys
from typing import Any

import pytorch_lightning as pl

from plait.console import say
from plait.engine.best_model import BestModel
from plait.engine.checkpointer import Checkpointer
from plait.engine.comparison import COMPARISON_VERSION, comparison_key
from plait.engine.divergence import require_finite
from plait.engine.logs import Logs
from plait.engine.module import Module
from plait.errors import counted
from plait.files import write_json


class Validator(pl.Callback):
    def __init__(
        self, module: Module, best: BestModel, checkpointer: Checkpointer, logs: Logs, interval: int
    ) -> None:
        self.module, self.best, self.checkpointer = module, best, checkpointer
        self.config, self.state, self.world = module.config, module.state, module.world
        self.logs, self.interval = logs, interval

    def is_done(self) -> bool:
        patience = self.config.early_stopping.patience
        return self.state.step >= self.module.steps or self.state.stale >= (patience or math.inf)

    def on_train_start(self, *_: Any) -> None:
        if self.world.rank == 0:
            self.module.folder.metrics.unlink(missing_ok=True)  # the run is no longer finished
        self.logs.restart_clock()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        step, options = self.state.step, self.config.trainer
        regular = step % self.interval == 0 and options.limit_val_batches != 0
        validates = self._is_asked_to_stop(trainer) or regular or step == self.module.steps
        if validates or step % options.log_every_n_steps == 0:
            self.logs.log_training()
        # Lightning counts from where this process started, so we tell it step by step.
        trainer.val_check_batch = 1 if validates else sys.maxsize
        if not validates:
            self.checkpointer.between_steps()

    def _is_asked_to_stop(self, trainer: pl.Trainer) -> bool:
        """By a callback on any process. All must then stop, or they would wait for each other."""
        (asked,) = self.world.add_up([trainer.should_stop])
        trainer.should_stop = bool(asked)
        return trainer.should_stop and self.state.step >= (self.config.trainer.min_steps or 0)

    def on_validation_end(self, trainer: pl.Trainer, _: Any) -> None:
        if trainer.sanity_checking:
            return
        state, metrics, monitor = self.state, self.module.validation, self.best.monitor
        require_finite(self.module, metrics["loss"], "validation loss")
        numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
        state.last = metrics
        state.limits.append(self.config.trainer.limit_val_batches)
        state.validations.append({"step": state.step, "seconds": state.seconds, **numbers})
        self.logs.log({f"validation/{name}": value for name, value in numbers.items()})

        standing, before = self.best.standing(metrics), state.best
        improved = not before or standing[0] > before[0] + self.config.early_stopping.min_delta
        state.stale = 0 if improved else state.stale + 1
        state.best = max(standing, before or standing)
        apart = [name for name in numbers if name.endswith("/loss")]
        names = [name for name in dict.fromkeys(["loss", monitor, *apart]) if name in numbers]
        shown = ", ".join(f"{name} {numbers[name]:.4f}" for name in names)
        note = " (best so far)" if self.best.is_latest else ""
        say(f"step {state.step:,}: validation {shown}{note}")
        asked = self._is_asked_to_stop(trainer)
        if state.step < self.module.steps and (asked or self.is_done()):
            reason = "a callback or trainer.max_time asked for it"
            if self.is_done():
                reason = f"{monitor} has not improved in {counted(state.stale, 'validation')}"
            say(f"Stopping early: {reason}.")
            trainer.should_stop = True

        is_first = len(state.validations) == 1
        if is_first or state.best != before or trainer.should_stop or self.is_done():
            self.checkpointer.save()
        self.write_history()
        self.checkpointer.between_steps()
        self.logs.restart_clock()

    def write_history(self) -> None:
        """Never before the first checkpoint, so a history without one shows that it was lost."""
        if self.world.rank or not self.state.validations:
            return
        task = self.module.model.task
        history = {
            "monitor": self.best.monitor,
            "minimise": self.best.minimise,
            "steps": self.module.steps,
            "yardstick": comparison_key(self.config, task.tokenizer.fingerprint),
            "yardstick_version": COMPARISON_VERSION,
            "validations": self.state.validations,
        }
        write_json(self.module.folder.history, history)
