"""The contracts of `optim=` and `optim.schedule=`. Their options stand under `optim.`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch


class Optimizer(ABC):
    name: ClassVar[str]

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def build(self, groups: list[dict[str, Any]], lr: float) -> torch.optim.Optimizer:
        """Each group has its `params` and `weight_decay`. Plait sets its `lr` for each step."""

    def group_options(self, is_hidden_matrix: bool) -> dict[str, Any]:
        """More keys for a parameter's group, by whether it is a matrix of the encoder's layers."""
        return {}

    def learning_rate(self, pretrained: bool) -> float | None:
        """The default rate, if the encoder's own, which is AdamW's, does not suit."""
        return None


class Schedule(ABC):
    name: ClassVar[str]
    warmup = 0.0  # the share of the run that the warm-up took

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def share(self, done: float) -> float:
        """The share of the peak rate, once `done` of the steps after the warm-up are made."""
