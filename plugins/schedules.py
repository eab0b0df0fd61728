"""How the learning rate moves after its warm-up."""

import math

from plait import Schedule, schedules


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
