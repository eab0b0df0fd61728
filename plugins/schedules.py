"""How the learning rate moves after its warm-up."""

import math
from dataclasses import dataclass

from plait import Schedule, require_positive, require_share, schedules


@schedules.register("linear")
class Linear(Schedule):
    """Down to zero in a straight line."""

    def share(self, done: float) -> float:
        return 1 - done


@schedules.register("cosine")
class Cosine(Schedule):
    """Down to zero along half a cosine."""

    def share(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2


@schedules.register("constant")
class Constant(Schedule):
    """Level at the peak."""

    def share(self, done: float) -> float:
        return 1.0


@schedules.register("wsd")
class WarmupStableDecay(Schedule):
    """Level at the peak, and then down to zero in a straight line."""

    @dataclass
    class Config:
        decay: float = 0.2  # the share of the whole run that it goes down over

        def __post_init__(self) -> None:
            require_positive("optim.", self, "decay")
            require_share("optim.", self, "decay")

    def share(self, done: float) -> float:
        falling = min(1.0, self.config.decay / (1 - self.warmup))  # of what follows the warm-up
        return float(min(1.0, (1 - done) / falling))
