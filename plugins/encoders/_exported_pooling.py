"""A classifier on [CLS] or on the normed mean, rewritten as one that transformers has.

Theirs always reads [CLS] through a dense layer and an activation. One more encoder layer puts the
mean there, and the dense layer is set so that the activation changes nothing. The scales are powers
of two, which round nothing, and are small enough for float16.
"""

import math

import torch
from torch import Tensor

from plait import Weights

SHRINK = 2.0**-10  # of the states that enter the added layer, which its residual also carries
GROW = 2.0**11  # of their mean, beside which that residual vanishes
LARGEST = 2.0**15  # of a weight, unless exactness needs more
STRAIGHT = 2.0**-12  # the largest scale at which tanh bends no normed vector
OUTPUT = ("head.output.weight", "head.output.bias")


def with_mean_layer(ours: Weights) -> Weights:
    """Its attention has no queries, so it averages. Its feed-forward does nothing."""
    options, tensors = ours
    count, same = options["num_layers"], torch.eye(options["hidden_size"])
    last = f"encoder.layers.{count - 1}."
    layer = {
        key.removeprefix(last): torch.zeros_like(each)
        for key, each in tensors.items()
        if key.startswith(last)
    }
    layer["projection.weight"][-len(same) :] = same / SHRINK  # the values
    layer["attention_output.weight"] += same * GROW
    layer["attention_norm.weight"] += 1
    layer["output_norm.weight"] += math.sqrt(1 + options["norm_eps"])
    added = {f"encoder.layers.{count}.{key}": each for key, each in layer.items()}
    scaled = _scaled_output(tensors, last, SHRINK)
    return Weights(options | {"num_layers": count + 1}, tensors | scaled | added)


def without_mean_layer(tensors: dict[str, Tensor], count: int) -> dict[str, Tensor]:
    kept = {key: n for key, n in tensors.items() if not key.startswith(f"encoder.layers.{count}.")}
    return kept | _scaled_output(tensors, f"encoder.layers.{count - 1}.", 1 / SHRINK)


def _scaled_output(tensors: dict[str, Tensor], layer: str, factor: float) -> dict[str, Tensor]:
    keys = (f"{layer}output_norm.{name}" for name in ("weight", "bias"))
    return {key: tensors[key] * factor for key in keys}


def with_dense(tensors: dict[str, Tensor], name: str, is_tanh: bool) -> dict[str, Tensor]:
    """With a layer called `name` before the output. If not tanh, a ReLU or a GELU follows it."""
    weight, bias = (tensors[key].double() for key in OUTPUT)
    outputs, width = weight.shape
    inner, shift = torch.eye(width).double(), torch.zeros(width).double()
    if is_tanh:  # it is straight near 0
        largest = 2 ** math.ceil(math.log2(max(weight.abs().max().item(), 1)))
        small = min(largest / LARGEST, STRAIGHT)
        inner, weight = inner * small, weight / small
    elif 2 * outputs <= width:  # for both, f(x) - f(-x) = x
        both = torch.eye(outputs, width) - torch.eye(outputs, width).roll(outputs, 1)
        inner, weight = both.T.double() @ weight, both.double()
    else:  # they are straight well above 0, and no normed value is below -sqrt(width)
        shift += math.ceil(math.sqrt(width)) + 6
        bias = bias - weight @ shift
    keys = (f"{name}.weight", f"{name}.bias", *OUTPUT)
    values = (each.float() for each in (inner, shift, weight, bias))
    return tensors | dict(zip(keys, values, strict=True))


def without_dense(tensors: dict[str, Tensor], name: str, is_tanh: bool) -> dict[str, Tensor]:
    tensors = dict(tensors)
    inner, shift = (tensors.pop(f"{name}.{part}").double() for part in ("weight", "bias"))
    weight, bias = (tensors[key].double() for key in OUTPUT)
    if not is_tanh and not shift.any():
        return tensors | {OUTPUT[0]: inner[: len(weight)].float()}
    values = (weight @ inner).float(), (bias + weight @ shift).float()
    return tensors | dict(zip(OUTPUT, values, strict=True))
