"""AdamW, Muon and SGD."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from plait import Optimizer, optimizers, require, require_positive, require_share

STACK = 1 << 23  # the most weights that Muon updates at once, unless one matrix has more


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
                by_shape = defaultdict(list)
                for parameter in filter(lambda each: each.grad is not None, group["params"]):
                    by_shape[parameter.shape].append(parameter)
                for shape, alike in by_shape.items():  # together they take far fewer calls
                    count = max(1, STACK // shape.numel())
                    for start in range(0, len(alike), count):
                        self._update(alike[start : start + count], group)
        super().step()

    def _update(self, parameters: list[Any], group: dict[str, Any]) -> None:
        ahead = []
        for parameter in parameters:
            state = self.state[parameter]
            if not state:  # AdamW's loader expects a step in every state
                state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
            state["momentum"].lerp_(parameter.grad, 1 - self.momentum)
            ahead.append(parameter.grad.lerp(state["momentum"], self.momentum))
            parameter.grad = None  # which makes AdamW pass over it
        for parameter, update in zip(parameters, orthogonalise(torch.stack(ahead)), strict=True):
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            parameter.add_(update, alpha=-group["lr"] * 0.2 * max(parameter.shape) ** 0.5)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values of each matrix near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    result: Tensor = matrices.mT if tall else matrices
    result = result / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    in_half = matrices.is_cuda or (matrices.is_cpu and torch.is_autocast_enabled("cpu"))
    with torch.autocast(matrices.device.type, torch.bfloat16, enabled=in_half):
        for _ in range(5):
            gram = result @ result.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result.mT if tall else result
