"""The optimiser's groups of parameters, and the rate at each step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from plait.config.plugin_keys import optim_plugins
from plait.config.schema import OptimConfig
from plait.contract.encoder import Encoder, blocks_of
from plait.contract.optimizer import Schedule
from plait.engine.state import RunState
from plait.errors import require
from plait.model.model import Model

Layers = Sequence[Sequence[nn.Parameter]]


def warmup_steps(share: float, steps: int, state: RunState) -> int:
    rising = round(share * steps)
    return rising if state.most_warmup is None else min(rising, state.most_warmup)


def rate_share(schedule: Schedule, warmup: float, state: RunState, steps: int) -> float:
    """The share of the peak rate to use at the next step. The first's is not zero."""
    step, steps = state.step + state.lead, steps + state.lead
    rising = warmup_steps(warmup, steps, state)
    if step < rising:
        return (step + 1) / rising
    schedule.warmup = rising / steps
    return schedule.share((step - rising) / (steps - rising))


def layers_of(encoder: Encoder) -> Layers:
    """The parameters of each of its blocks. One of torch's recurrent modules may hold several."""
    layers: list[list[Any]] = []
    for block in blocks_of(encoder):
        own = list(block.parameters())
        count = block.num_layers if isinstance(block, nn.RNNBase) else 1
        size = len(own) // count
        layers += [own[layer * size :][:size] for layer in range(count)]
    return layers


def layer_depths(encoder: Encoder, layers: Layers) -> dict[int, int]:
    """By a parameter's id, how far it is from the head: 1 in the last layer.

    What is registered before the layers lies below them, and what comes after counts as head.
    """
    depths = {id(each): len(layers) - n for n, layer in enumerate(layers) for each in layer}
    for parameter in encoder.parameters():
        if id(parameter) in depths:
            break
        depths[id(parameter)] = len(layers) + 1
    return depths


def build_optimizer(config: OptimConfig, model: Model, layers: Layers) -> torch.optim.Optimizer:
    """Each group carries a `scale`, by which the scheduled rate is multiplied."""
    plugin, _ = optim_plugins(config)
    depths = layer_depths(model.encoder, layers)
    tables = {id(each.weight) for each in model.modules() if isinstance(each, nn.Embedding)}
    groups: dict[tuple[Any, ...], dict[str, Any]] = {}
    for parameter in filter(lambda each: each.requires_grad, model.parameters()):
        in_layers = id(parameter) in depths and id(parameter) not in tables
        # Biases and norms are told by their shape, since names differ between plugins.
        decays = parameter.ndim > 1
        options = {
            "scale": config.layer_decay ** depths.get(id(parameter), 0),
            "weight_decay": config.weight_decay if decays else 0.0,
            **plugin.group_options(in_layers and parameter.ndim == 2),
        }
        kind = decays, *options.values()
        group = groups.setdefault(kind, {"params": [], **options})
        group["params"].append(parameter)
    require(groups, "Nothing is left to train: the encoder is frozen and the head has no weights.")
    assert config.lr is not None
    return plugin.build(list(groups.values()), config.lr)
