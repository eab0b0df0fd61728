"""AdamW, Muon and SGD."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from plait import Optimizer, optimizers, require, require_positive, require_share


@dataclass
class SharedConfig:
    """All three take all of these, so that a preset or a sweep may change `optim=` alone."""

    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])
    eps: float = 1e-8
    momentum: float = 0.9

    def __post_init__(self) -> None:
        require_positive("optim.", self, "eps")
        require_share("optim.", self, "momentum")
        require(
            len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas),
            f"optim.betas={self.betas} must be two numbers from 0 up to 1, such as [0.9,0.98].",
        )


@optimizers.register("adamw")
class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    Config = SharedConfig

    def build(self, groups: list[dict[str, Any]], lr: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, lr, tuple(self.config.betas), self.config.eps, fused=True)


@optimizers.register("sgd")
class SGD(Optimizer):
    """Gradient descent with momentum."""

    Config = SharedConfig

    def build(self, groups: list[dict[str, Any]], lr: float) -> torch.optim.Optimizer:
        # Not fused: that leaves the momentum uninitialised if fp16 skips the first step.
        return torch.optim.SGD(groups, lr, self.config.momentum)

    def learning_rate(self, pretrained: bool) -> float:
        return 0.01 if pretrained else 0.1


@optimizers.register("muon")
class MuonWithAdamW(Optimizer):
    """Muon for the matrices of the encoder's layers, and AdamW for the rest."""

    Config = SharedConfig

    def build(self, groups: list[dict[str, Any]], lr: float) -> torch.optim.Optimizer:
        config = self.config
        return Muon(groups, config.momentum, lr=lr, betas=tuple(config.betas), eps=config.eps)

    def group_options(self, is_hidden_matrix: bool) -> dict[str, Any]:
        return {"muon": is_hidden_matrix}


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the groups marked so, and AdamW for the rest.

    Updates are scaled to AdamW's usual size, so one rate serves both. torch's own Muon would be
    a second optimiser, and iterates in bf16, which most CPUs have to emulate.
    """

    def __init__(self, groups: list[dict[str, Any]], momentum: float, **options: Any) -> None:
        super().__init__(groups, fused=True, **options)
        self.momentum = momentum
        self._step_supports_amp_scaling = False  # so that fp16 unscales before `step`

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if closure:
            closure()
        with torch.no_grad():
            for group in filter(lambda group: group["muon"], self.param_groups):
                for parameter in filter(lambda each: each.grad is not None, group["params"]):
                    self._update(parameter, group)
                    parameter.grad = None  # which makes AdamW pass over it
        super().step()

    def _update(self, parameter: Any, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:  # AdamW's loader expects a step in every state
            state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
        state["momentum"].lerp_(parameter.grad, 1 - self.momentum)
        update = orthogonalise(parameter.grad.lerp(state["momentum"], self.momentum))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.add_(update, alpha=-group["lr"] * 0.2 * max(parameter.shape) ** 0.5)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    result: Tensor = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    with torch.autocast(matrix.device.type, torch.bfloat16, enabled=matrix.is_cuda):
        for _ in range(5):
            gram = result @ result.T
            polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            result = torch.addmm(result, polynomial, result, beta=3.4445)
    return result.T if tall else result
