"""The progress bar or, where stderr is not a terminal, a line now and then."""

import datetime
import time
from typing import Any

import pytorch_lightning as pl

from plait.console import progress_bar, say
from plait.engine.state import RunState

SECONDS_BETWEEN_LINES = 20


class Progress(pl.Callback):
    def __init__(self, state: RunState, steps: int, enabled: bool) -> None:
        self.state, self.steps, self.enabled = state, steps, enabled
        self.bar = progress_bar(enabled)

    def on_train_start(self, *_: Any) -> None:
        self.job = self.bar.add_task(
            "Training", total=self.steps, completed=self.state.step, detail=""
        )
        self.bar.start()
        self.first_step = self.state.step
        self.started_at = self.said_at = time.monotonic()

    def on_train_batch_end(self, *_: Any) -> None:
        state, now = self.state, time.monotonic()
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

    def on_train_end(self, *_: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
