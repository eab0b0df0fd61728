"""Where a run stands. With the weights and the optimiser, this is all that a resume needs."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class RunState:
    step: int = 0  # optimiser steps done
    position: list[int] = field(default_factory=list)  # in a stream
    tokens: int = 0
    seconds: float = 0.0  # spent on steps and their loading, not on validation or saving
    first_loss: float | None = None  # before any update
    start: dict[str, dict[str, Any]] = field(default_factory=dict)  # scores before any, by split
    losses: list[list[float]] = field(default_factory=list)  # [step, mean loss since the last]
    validations: list[dict[str, Any]] = field(default_factory=list)  # single numbers only
    limits: list[float | None] = field(default_factory=list)  # each one's limit_val_batches
    last: dict[str, Any] = field(default_factory=dict)  # the latest validation in full
    best: list[float] | None = None  # higher is better: the monitored metric, then minus the loss
    stale: int = 0  # validations since the monitored metric improved

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0
