"""Starting a new model from a saved one."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plait.contract.registry import encoders
from plait.errors import counted, listing, require
from plait.model.model import Model
from plait.tokenization.adding import old_pieces


class Transfer(NamedTuple):
    kept_head: bool
    new: tuple[str, ...]  # the parameters that were not loaded
    description: str


def adjusted(source: Model, options: dict[str, Any]) -> dict[str, Any]:
    """The saved encoder's options, with those that the user has set laid over them."""
    saved = source.blueprint.encoder
    plugin = encoders[saved["name"]]
    changes = {key: each for key, each in options.items() if each is not None}
    for key in changes:
        require(
            key in saved and key in plugin.adjustable_options + plugin.speed_options,
            f"The saved {saved['name']} encoder has no option encoder.{key} that can be replaced.",
        )
    return encoders.complete(plugin.adjusted(saved, changes))


def _copy(tensors: dict[str, Tensor], source: Model, model: Model) -> None:
    own, length = model.state_dict(), source.blueprint.encoder_spec.max_length
    advice = "Leave the options that shape it as they were."
    if model.blueprint.max_length > length:
        advice = f"It was built for {length} tokens, so keep data.max_length within that."
    for key, tensor in tensors.items():
        require(
            tensor.shape == own[key].shape,
            f"The saved model's {key} is {list(tensor.shape)}, and these settings need "
            f"{list(own[key].shape)}. {advice}",
        )
    model.load_state_dict(own | tensors)


def _with_added_tokens(
    tensors: dict[str, Tensor], source: Model, model: Model
) -> dict[str, Tensor]:
    """Each tensor that has a row for every token gains the mean of each new token's old pieces."""
    first, stop = source.tokenizer.vocab_size, model.tokenizer.vocab_size
    added = list(map(model.tokenizer.backend.id_to_token, range(first, stop)))
    pieces, own, grown = old_pieces(source.tokenizer, added), model.state_dict(), {}
    for key, tensor in tensors.items():
        if added and tensor.ndim and len(own[key]) == len(tensor) + len(added):
            means = torch.stack([tensor[each].mean(0) for each in pieces])
            grown[key] = torch.cat([tensor[:first], means, tensor[first:]])  # then any spare rows
    return tensors | grown


def transfer(source: Model, model: Model) -> Transfer:
    """Copy the encoder, and what still applies of the head."""
    before, after = source.blueprint, model.blueprint
    same_task = before.task is not None and source.task.name == model.task.name
    same_labels = (before.labels, before.other_labels) == (after.labels, after.other_labels)
    kept_head = same_task and same_labels
    kept = ("encoder.", "head." if kept_head else "head.transform.")
    own = model.weights()
    tensors = {
        key: each
        for key, each in source.weights().items()
        if key.startswith(kept) and key in own and key not in before.untrained
    }
    _copy(_with_added_tokens(tensors, source, model), source, model)
    sizes = {key: each.numel() for key, each in model.named_parameters()}
    new = tuple(key for key in sizes if key not in tensors)
    loaded = sum(size for key, size in sizes.items() if key in tensors)
    what = f"the {model.encoder.name} encoder"
    if kept_head:
        what += f" and its {model.task.name} head"
    modules = dict.fromkeys(key.removesuffix(".weight").removesuffix(".bias") for key in new)
    description = f"{what} ({loaded:,} parameters); new: {listing(modules) or 'nothing'}"
    if added := after.vocab_size - before.vocab_size:
        description += f"; {counted(added, 'added token')}, each from the mean of its old pieces"
    left = [key for key, _ in source.named_parameters() if key.startswith(kept) and key not in own]
    if kept_head and left:
        description += f"; left behind, for want of the option that made it: {listing(left)}"
    return Transfer(kept_head, new, description)


def with_length(source: Model, length: int) -> Model:
    """The same model, for inputs of another length."""
    require(length >= 5, f"A maximum length of {length} leaves no room for text. Use 5 or more.")
    model = Model(source.blueprint.with_length(length))
    _copy(source.weights(), source, model)
    model.absent, model.recipe, model.takes_pairs = source.absent, source.recipe, source.takes_pairs
    return model


def with_pooler(source: Model, pooler: str) -> Model:
    """The bare encoder, with its `pooler` option replaced."""
    options = adjusted(source, {"pooler": pooler})
    model = Model(replace(source.blueprint, encoder=options, task=None))
    own, saved = model.weights(), source.weights()
    _copy({key: saved[key] for key in own if key in saved}, source, model)
    model.absent = tuple(key for key in own if key not in saved or key in source.absent)
    return model
