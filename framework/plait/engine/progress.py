"""The progress bar or, where stderr is not a terminal, a line now and then."""

import datetime
import itertools
import resource
import statistics
import sys
import time
from typing import Any

import pytorch_lightning as pl
import torch

from plait.console import progress_bar, say
from plait.engine.state import RunState
from plait.errors import counted

SECONDS_BETWEEN_LINES = 20
TIMED_STEPS = 30


def _peak_memory(device: torch.device) -> str:
    if device.type == "cuda":
        whole = torch.cuda.get_device_properties(device).total_memory
        return (
            f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f} of the GPU's {whole / 1e9:.0f} GB"
        )
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.1f} GB in a process"


class Progress(pl.Callback):
    def __init__(self, state: RunState, steps: int, enabled: bool) -> None:
        self.state, self.steps, self.enabled = state, steps, enabled
        self.bar = progress_bar(enabled)

    def on_train_start(self, _: pl.Trainer, module: Any) -> None:
        self.device = module.world.device
        self.job = self.bar.add_task(
            "Training", total=self.steps, completed=self.state.step, detail=""
        )
        self.bar.start()
        self.first_step = self.state.step
        self.started_at = self.said_at = time.monotonic()
        self.ends, self.has_estimated = [self.started_at], False

    def on_train_batch_end(self, *_: Any) -> None:
        state, now = self.state, time.monotonic()
        self._estimate(now)
        if not state.losses:
            return
        detail = (
            f"{state.step:,}/{self.steps:,}  loss {state.losses[-1][1]:.3f}  "
            f"{state.tokens_per_second:,.0f} tokens/s"
        )
        self.bar.update(self.job, completed=state.step, detail=detail)
        if now - self.said_at > SECONDS_BETWEEN_LINES:
            self.said_at = now
            pace = (now - self.started_at) / (state.step - self.first_step)
            left = datetime.timedelta(seconds=round(pace * (self.steps - state.step)))
            say(f"step {detail}  {left} left", show=self.enabled and self.bar.disable)

    def _estimate(self, now: float) -> None:
        """Once, by the median of the first steps: the very first ones also set things up."""
        if self.has_estimated:
            return
        self.ends.append(now)
        made, left = len(self.ends) - 1, self.steps - self.state.step
        is_enough = made >= min(TIMED_STEPS, left) or now - self.started_at > SECONDS_BETWEEN_LINES
        if made >= 3 and left and is_enough:
            pace = statistics.median(end - start for start, end in itertools.pairwise(self.ends))
            say(
                f"Estimate: {datetime.timedelta(seconds=round(pace * left))} for the other "
                f"{counted(left, 'step')}, without validation. Peak memory: "
                f"{_peak_memory(self.device)}."
            )
            self.has_estimated = True

    def on_train_end(self, *_: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
