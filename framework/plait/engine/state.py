"""Where a run stands. With the weights and the optimiser, this is all that a resume needs."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass
class RunState:
    step: int = 0  # optimiser steps done
    position: dict[str, Any] = field(default_factory=dict)  # in the data: see plan.Position
    tokens: int = 0
    # The step and the tokens at which steps took their present size, and that size in tokens.
    pace: list[float] = field(default_factory=list)
    # What schedules add to every step's number, so that in a run of `max_tokens` they follow these.
    lead: int = 0
    most_warmup: int | None = None  # steps: in a branch, those that its parent had
    branched_at: int | None = None  # the parent's step
    parent: dict[str, Any] = field(default_factory=dict)  # its settings, by dotted key
    skipped: int = 0  # steps whose gradient was not finite
    skipped_in_a_row: int = 0
    seconds: float = 0.0  # spent on steps and their loading, not on validation or saving
    utilisation: float | None = None  # the share of the devices' peak that its products have had
    first_loss: float | None = None  # before any update
    start: dict[str, dict[str, Any]] = field(default_factory=dict)  # scores before any, by split
    losses: list[list[float]] = field(default_factory=list)  # [step, mean loss since the last]
    validations: list[dict[str, Any]] = field(default_factory=list)  # single numbers only
    limits: list[float | None] = field(default_factory=list)  # each one's limit_val_batches
    last: dict[str, Any] = field(default_factory=dict)  # the latest validation in full
    best: list[float] | None = None  # higher is better: the monitored metric, then minus the loss
    stale: int = 0  # validations since the monitored metric improved

    def branched(self) -> "RunState":
        """Without the scores, which a branch may no longer be able to compare with its own."""
        return replace(self, start={}, validations=[], limits=[], last={}, best=None, stale=0)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0
