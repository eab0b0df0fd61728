"""What happens between steps: logging, validation, the best model, checkpoints and stopping."""

import math
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

import pytorch_lightning as pl
import torch

from plait.console import say
from plait.data.corpus import Corpus
from plait.errors import RunFailed, counted
from plait.files import write_json
from plait.model.folder import save_model
from plait.processes.children import STOP_SIGNALS, on_stop_signals
from plait.training.checkpoint import describe_rows, save_checkpoint
from plait.training.folder import RunFolder
from plait.training.module import Module
from plait.training.yardstick import yardstick


class Keeper(pl.Callback):
    def __init__(self, module: Module, folder: RunFolder, corpus: Corpus, interval: int) -> None:
        self.module, self.folder, self.interval = module, folder, interval
        self.rows = describe_rows(corpus)
        self.config, self.state, self.world = module.config, module.state, module.world
        self.monitor = self.config.monitor or "loss"
        self.minimise = self.monitor.endswith(module.model.task.minimised)
        self.signal = 0
        self.exits = ExitStack()

    def is_done(self) -> bool:
        patience = self.config.early_stopping.patience
        return self.state.step >= self.module.steps or self.state.stale >= (patience or math.inf)

    def on_train_start(self, trainer: pl.Trainer, _: Any) -> None:
        # Lightning's handlers exit 0 with no checkpoint, and hang if only one rank is signalled.
        self.exits.enter_context(on_stop_signals(lambda number: setattr(self, "signal", number)))
        self.saved_at = self.started_at = time.monotonic()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        step, options = self.state.step, self.config.trainer
        regular = step % self.interval == 0 and options.limit_val_batches != 0
        (stopping,) = self.world.add_up([trainer.should_stop and step >= (options.min_steps or 0)])
        validates = regular or stopping or step == self.module.steps
        if validates or step % options.log_every_n_steps == 0:
            self._log_training(trainer)
        # Lightning counts from where this process started, so we tell it step by step.
        trainer.val_check_batch = 1 if validates else sys.maxsize
        if not validates:
            self._boundary(trainer, save=False)

    def on_validation_end(self, trainer: pl.Trainer, _: Any) -> None:
        if trainer.sanity_checking:
            return
        state, metrics = self.state, self.module.validation
        self._require_finite(metrics["loss"], "validation loss")
        numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
        state.last = metrics
        state.validations.append({"step": state.step, "seconds": state.seconds, **numbers})
        self._log(trainer, {f"validation/{name}": value for name, value in numbers.items()})
        value = numbers.get(self.monitor)
        standing = [
            -math.inf if value is None else -value if self.minimise else value,
            -metrics["loss"],
        ]
        improved = (
            not state.best or standing[0] > state.best[0] + self.config.early_stopping.min_delta
        )
        state.stale = 0 if improved else state.stale + 1
        is_best = not state.best or standing > state.best
        shown = ", ".join(
            f"{name} {numbers[name]:.4f}"
            for name in dict.fromkeys(["loss", self.monitor])
            if name in numbers
        )
        say(f"step {state.step:,}: validation {shown}" + " (best so far)" * is_best)
        if is_best:
            state.best = standing
        if self.world.rank == 0:
            if is_best:
                save_model(self.module.model, self.folder.model, state.step)
            about = {"monitor": self.monitor, "minimise": self.minimise, "steps": self.module.steps}
            about["yardstick"] = yardstick(self.config, self.module.model.task)
            write_json(self.folder.history, about | {"validations": state.validations})
        if self.is_done() and state.step < self.module.steps:
            waited = counted(state.stale, "validation")
            say(f"Stopping early: {self.monitor} has not improved in {waited}.")
            trainer.should_stop = True
        self._boundary(trainer, save=is_best or trainer.should_stop or self.is_done())
        self.started_at = time.monotonic()

    def _boundary(self, trainer: pl.Trainer, save: bool) -> None:
        options, step = self.config.checkpoint, self.state.step
        late = time.monotonic() - self.saved_at > 60 * options.every_n_minutes
        overdue, *heard = self.world.add_up([late, *(self.signal == each for each in STOP_SIGNALS)])
        stop = next((each for each, count in zip(STOP_SIGNALS, heard, strict=True) if count), None)
        if save or overdue or stop or step % (options.every_n_steps or math.inf) == 0:
            self._log_training(trainer)
            # A step's loss is from before its update, which may be the one that went wrong.
            size = torch.nn.utils.get_total_norm(self.module.parameters(), math.inf)
            self._require_finite(size.item(), "largest weight")
            save_checkpoint(self.folder.checkpoint, self.module, self.rows)
            self.saved_at = self.started_at = time.monotonic()
        if stop:
            self.world.gather(None)  # nobody leaves until the checkpoint is written
            if stop == signal.SIGUSR1 and self.world.rank == 0 and "SLURM_JOB_ID" in os.environ:
                subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=False)
            raise RunFailed(
                f"Stopped by {stop.name} and saved at step {step:,}. To continue:\n"
                f"  plait train {shlex.quote(f'resume={self.folder.path}')}",
                status=128 + stop,
            )

    def _log_training(self, trainer: pl.Trainer) -> None:
        if not self.module.pending:
            return
        loss, state = self.module.take_loss(), self.state
        self._require_finite(loss, "loss")
        now = time.monotonic()
        state.seconds, self.started_at = state.seconds + now - self.started_at, now
        state.losses.append([state.step, loss])
        rate = max(group["lr"] for group in trainer.optimizers[0].param_groups)
        values = {"loss": loss, "lr": rate, "tokens_per_second": state.tokens_per_second}
        self._log(trainer, {f"train/{name}": value for name, value in values.items()})

    def _log(self, trainer: pl.Trainer, values: dict[str, float]) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(values, self.state.step)

    def _require_finite(self, loss: float | None, name: str) -> None:
        if loss is None or not math.isfinite(loss):
            kept = (
                f"The last good model is in {self.folder.model}."
                if self.state.best
                else "No model was saved."
            )
            raise RunFailed(
                f"The {name} is not finite at step {self.state.step:,}: training diverged. {kept} "
                f"Try an optim.lr below {self.config.optim.lr:g}, or a longer optim.warmup."
            )

    def on_train_end(self, *_: Any) -> None:
        self.exits.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
