"""Optimisers and the learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from plait.config.schema import OptimConfig
from plait.errors import require
from plait.model.model import Model


def schedule(config: OptimConfig, step: int, steps: int) -> float:
    """The share of the peak rate to use at `step`, counted from 0. No step's share is zero."""
    warmup = round(config.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    return {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[
        config.schedule
    ]


def heights(model: Model) -> dict[int, int]:
    """For each encoder parameter, by id, how many layers lie between it and the head.

    The layers are the encoder's first ModuleList. What is registered before it lies below.
    """
    layers: Any = next(
        (each for each in model.encoder.children() if isinstance(each, nn.ModuleList)), []
    )
    found = {
        id(each): len(layers) - n for n, layer in enumerate(layers) for each in layer.parameters()
    }
    for parameter in model.encoder.parameters():
        if id(parameter) in found:
            break
        found[id(parameter)] = len(layers) + 1
    return found


def build_optimizer(config: OptimConfig, model: Model) -> torch.optim.Optimizer:
    """Each group carries a `scale`, by which the scheduled rate is multiplied."""
    height = heights(model)
    tables = {id(each.weight) for each in model.modules() if isinstance(each, nn.Embedding)}
    grouped: dict[tuple[float, bool, bool], list[Tensor]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            scale = config.layer_decay ** height.get(id(parameter), 0)
            hidden = parameter.ndim == 2 and id(parameter) in height and id(parameter) not in tables
            # Biases and norms are told by their shape, since names differ between plugins.
            key = scale, parameter.ndim > 1, hidden and config.name == "muon"
            grouped.setdefault(key, []).append(parameter)
    require(grouped, "Nothing is left to train: the encoder is frozen and the head has no weights.")
    groups = [
        {"params": each, "scale": scale, "weight_decay": config.weight_decay * decays, "muon": muon}
        for (scale, decays, muon), each in grouped.items()
    ]
    assert config.lr is not None
    if config.name == "sgd":
        # Not fused: that leaves the momentum uninitialised if fp16 skips the first step.
        return torch.optim.SGD(groups, config.lr, config.momentum)
    betas = config.betas[0], config.betas[1]
    if config.name == "muon":
        return Muon(groups, config.momentum, lr=config.lr, betas=betas, eps=config.eps)
    return torch.optim.AdamW(groups, config.lr, betas, config.eps, fused=True)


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
