"""LoRA (Hu et al., 2021)."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from plait import Adapter, Encoder, adapters, require, require_positive


class LowRank(nn.Module):
    """Adds `scale * up @ down` to a linear layer's weight, without ever forming that matrix."""

    def __init__(self, layer: nn.Linear, rank: int, scale: float) -> None:
        super().__init__()
        bound = layer.in_features**-0.5
        self.down = nn.Parameter(torch.empty(rank, layer.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))
        self.scale = scale

    def forward(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        narrow = F.linear(inputs, self.down).reshape(-1, len(self.down))  # (tokens, rank)
        flat = outputs.reshape(-1, len(self.up))
        return torch.addmm(flat, narrow, self.up.T, alpha=self.scale).view(outputs.shape)


def _add_update(layer: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
    updated: Tensor = layer.get_submodule("lora")(inputs[0], outputs)
    return updated


def _recomputed(forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    return checkpoint(functools.partial(forward, **options), *inputs, use_reentrant=False)


def _linear_layers(encoder: Encoder) -> dict[str, nn.Linear]:
    # Not a subclass: the one in torch's MultiheadAttention is never called.
    modules = encoder.named_modules(remove_duplicate=False)
    return {name: each for name, each in modules if type(each) is nn.Linear}


@adapters.register("lora")
class Lora(Adapter):
    """A low-rank update of each of the encoder's linear layers."""

    rate_factor = 10.0
    speed_options = ("recompute",)

    @dataclass
    class Config:
        rank: int = 8
        alpha: float = 16.0  # the update is scaled by alpha / rank
        # With few gradients, most of the memory holds what the layers keep for the backward pass.
        recompute: bool = True

        def __post_init__(self) -> None:
            require_positive("adapter.", self, "rank", "alpha")

    def attach(self, encoder: Encoder, blocks: Sequence[nn.Module]) -> None:
        layers = dict.fromkeys(_linear_layers(encoder).values())
        require(
            layers, f"adapter=lora needs linear layers, and the encoder {encoder.name} has none."
        )
        for layer in layers:
            layer.lora = LowRank(layer, self.config.rank, self.config.alpha / self.config.rank)
            layer.register_forward_hook(_add_update)
        recomputes = getattr(getattr(encoder, "config", None), "gradient_checkpointing", False)
        if self.config.recompute and not recomputes:
            for block in dict.fromkeys(blocks):
                block.forward = functools.partial(_recomputed, block.forward)

    @torch.no_grad()
    def merged(self, encoder: Encoder) -> dict[str, Tensor]:
        weights = {}
        for name, layer in _linear_layers(encoder).items():
            lora = layer.lora
            assert isinstance(lora, LowRank)
            # Saving may come under autocast, which would round the weights.
            with torch.autocast(layer.weight.device.type, enabled=False):
                weight = layer.weight.addmm(lora.up, lora.down, alpha=lora.scale)
            weights[f"{name}.weight"] = weight.cpu()  # a GPU may have no room for them all
        return weights
