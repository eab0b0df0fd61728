"""When a checkpoint is written, and how a run stops early without losing a step."""

import math
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import pytorch_lightning as pl
import torch

from plait.console import command, stderr
from plait.data.corpus import Corpus
from plait.data.steps import Step
from plait.engine.checkpoint import describe_run, save_checkpoint
from plait.engine.divergence import require_finite
from plait.engine.logs import Logs
from plait.engine.module import Module
from plait.engine.processes import slurm
from plait.engine.processes.children import STOP_SIGNALS, on_stop_signals
from plait.errors import PlaitError, RunFailed


class _Interrupted(BaseException):
    """Ends a wait for data. No library's `except Exception` may swallow it."""


class Checkpointer(pl.Callback):
    """Every process calls its methods at the same points between steps, so that they agree."""

    def __init__(self, module: Module, corpus: Corpus, logs: Logs, path: Path) -> None:
        self.path = path
        self.module, self.logs, self.run = module, logs, describe_run(module.config, corpus)
        self.state, self.world, self.folder = module.state, module.world, module.folder
        self.saved_step, self.saved_at = self.state.step, time.monotonic()
        self.signal = 0
        self.fetching = False
        self.handlers = ExitStack()

    def on_train_start(self, *_: Any) -> None:
        # Lightning's handlers exit 0 with no checkpoint, and hang if only one rank is signalled.
        # It installs them just before this hook or the sanity check, so this callback comes first.
        self.handlers.enter_context(on_stop_signals(self._hear))
        self.saved_at = time.monotonic()

    def on_sanity_check_start(self, *_: Any) -> None:
        self.on_train_start()

    def on_train_end(self, *_: Any) -> None:
        self.handlers.close()

    def on_exception(self, *_: Any) -> None:
        self.handlers.close()

    def _hear(self, number: int) -> None:
        self.signal = number
        if self.fetching:  # which may take long, or never end
            self.fetching = False
            raise _Interrupted

    def fetch(self, steps: Iterator[Step]) -> Step:
        """The next step. If any process cannot have its part, all of them save and stop."""
        step, failure = None, None
        try:
            try:
                self.fetching = True
                step = next(steps)
            finally:
                self.fetching = False
        except _Interrupted:
            step = None
        except PlaitError as error:
            failure = str(error), error.status
        except Exception:
            failure = traceback.format_exc(), 1
        (failed,) = self.world.add_up([step is None])
        if step is None or failed:
            self.between_steps()  # which stops if a signal was the cause
            reason, status = next(filter(None, self.world.gather(failure)))
            self._stop(f"{reason.rstrip()}\nStopped", status)
        return step

    def between_steps(self) -> None:
        """Save if it is time to, and stop if asked to."""
        options, step = self.module.config.checkpoint, self.state.step
        late = time.monotonic() - self.saved_at > 60 * options.every_n_minutes
        if stderr.is_closed and step < self.module.steps:
            self.signal = self.signal or signal.SIGPIPE
        reasons = (*STOP_SIGNALS, signal.SIGPIPE)
        overdue, *heard = self.world.add_up([late, *(self.signal == each for each in reasons)])
        for reason, count in zip(reasons, heard, strict=True):
            if count:
                self._stop(f"Stopped by {reason.name}", 128 + reason)
        due = overdue or step % (options.every_n_steps or math.inf) == 0
        if (due or self._keeps()) and step > self.saved_step:
            self.save()

    def _keeps(self) -> bool:
        every = self.module.config.checkpoint.keep_every_n_steps
        return bool(every and self.state.step % every == 0 and self.path == self.folder.checkpoint)

    def save(self) -> None:
        self.logs.log_training()
        # A step's loss is from before its update, which may be the one that went wrong.
        size = torch.nn.utils.get_total_norm(self.module.parameters(), math.inf)
        require_finite(self.module, size.item(), "largest weight")
        # The kept one first: a run that resumes from the other does not come by this step again.
        kept = [self.folder.kept_checkpoint(self.state.step)] if self._keeps() else []
        save_checkpoint([*kept, self.path], self.module, self.run)
        self.saved_step, self.saved_at = self.state.step, time.monotonic()
        self.logs.restart_clock()

    def _stop(self, reason: str, status: int) -> NoReturn:
        if self.state.step > self.saved_step:
            self.save()
        self.world.gather(None)  # nobody leaves until the checkpoint is written
        if status == 128 + signal.SIGUSR1 and self.world.rank == 0:
            slurm.requeue()
        if not self.state.step and not self.folder.checkpoint.exists():
            raise RunFailed(f"{reason} before the first step.", status)
        raise RunFailed(
            f"{reason} and saved at step {self.state.step:,}. To continue:\n"
            f"  {command('train', f'resume={self.folder.path}')}",
            status,
        )
