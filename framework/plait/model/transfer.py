"""Starting a new model from a saved one."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plait.contract.head_kind import HeadKind
from plait.contract.registry import encoders, tasks
from plait.errors import counted, listing, require
from plait.model.blueprint import Blueprint, require_windows
from plait.model.model import Model
from plait.tokenization.adding import old_pieces

OUTPUT = ("head.output.weight", "head.output.bias")  # a row for each label, in a LinearHead


class Transfer(NamedTuple):
    kept_head: bool
    new: tuple[str, ...]  # the parameters that were not loaded
    description: str
    known: tuple[str, ...]  # the labels whose outputs were loaded, if the others' are new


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


def lends_head(source: Model, task: str) -> bool:
    """Whether the saved head is another task's, and fits this one. Both judge pairs."""
    saved = (source.blueprint.task or {}).get("name")
    return saved in tasks[task].takes_head_of and source.takes_pairs is not False


def keeps_head(source: Model, after: Blueprint) -> bool:
    """Whether the saved head is of any use: it is of the same task, and knows some label."""
    before = source.blueprint
    if after.task and lends_head(source, after.task["name"]):
        return True
    if before.task is None or after.task is None or before.task["name"] != after.task["name"]:
        return False
    if (before.labels, before.other_labels) == (after.labels, after.other_labels):
        return True
    rows = source.weights().get(OUTPUT[0], ())
    is_by_label = len(rows) == len(before.labels) and not before.other_labels
    return is_by_label and not set(before.labels).isdisjoint(after.labels)


def _relabelled(source: Model, model: Model) -> dict[str, Tensor]:
    """The head's output layer with each known label's row, and its buffers that still fit."""
    saved, own = source.weights(), model.weights()
    numbers = {label: number for number, label in enumerate(source.labels)}
    places = [place for place, label in enumerate(model.labels) if label in numbers]
    buffers = [key for key, _ in model.head.named_buffers("head") if key in saved]
    tensors = {key: saved[key] for key in buffers if saved[key].shape == own[key].shape}
    for key in filter(own.__contains__, OUTPUT):
        tensors[key] = own[key].clone()
        tensors[key][places] = saved[key][[numbers[model.labels[place]] for place in places]]
    return tensors


def transfer(source: Model, model: Model) -> Transfer:
    """Copy the encoder, and what still applies of the head."""
    before, after = source.blueprint, model.blueprint
    kept_head = keeps_head(source, after)
    is_relabelled = kept_head and before.labels != after.labels
    kept = ("encoder.", "head." if kept_head and not is_relabelled else "head.transform.")
    own, saved = model.weights(), source.weights()
    if lends_head(source, model.task.name):
        saved = {key: each for key, each in saved.items() if not key.startswith("head.")}
        saved |= {f"head.{key}": each for key, each in source.task.exported(source.head).items()}
    tensors = {
        key: each
        for key, each in saved.items()
        if key.startswith(kept) and key in own and key not in before.untrained
    }
    known = tuple(filter(set(before.labels).__contains__, after.labels)) if is_relabelled else ()
    tensors |= _relabelled(source, model) if known else {}
    _copy(_with_added_tokens(tensors, source, model), source, model)
    sizes = {key: each.numel() for key, each in model.named_parameters()}
    new = tuple(key for key in sizes if key not in tensors)
    loaded = sum(size for key, size in sizes.items() if key in tensors)
    what = f"the {model.encoder.name} encoder"
    if kept_head and model.head_kind is not HeadKind.VECTOR:
        what += f" and its {model.task.name} head"
    if known:
        what += f", which knows {counted(len(known), 'label')} of these {len(after.labels):,}"
    modules = dict.fromkeys(key.removesuffix(".weight").removesuffix(".bias") for key in new)
    added_labels = [f"the label {each}" for each in after.labels if known and each not in known]
    fresh = listing([*modules, *added_labels])
    description = f"{what} ({loaded:,} parameters); new: {fresh or 'nothing'}"
    for key in ("pooler", "dropout"):
        if before.encoder.get(key) != after.encoder.get(key):
            description += f"; {key}: {after.encoder[key]}"
    if added := after.vocab_size - before.vocab_size:
        description += f"; {counted(added, 'added token')}, each from the mean of its old pieces"
    left = [key for key, _ in source.named_parameters() if key.startswith(kept) and key not in own]
    if kept_head and left:
        description += f"; left behind, for want of the option that made it: {listing(left)}"
    return Transfer(kept_head, new, description, known)


def with_length(source: Model, length: int | None, windows: bool | None) -> Model:
    """The same model, for inputs of another length, or with longer ones read another way."""
    saved = source.blueprint
    length = saved.max_length if length is None else length
    require(length >= 5, f"A maximum length of {length} leaves no room for text. Use 5 or more.")
    if windows is not None:
        require_windows(saved.task, windows)
        saved = replace(saved, windows=windows)
    model = Model(saved.with_length(length))
    _copy(source.weights(), source, model)
    model.absent, model.takes_pairs = source.absent, source.takes_pairs
    return model


def with_task(source: Model, options: dict[str, Any]) -> Model:
    """The same weights under another task, or other options of its own. None may be new."""
    saved, task = source.blueprint, tasks[options["name"]]
    if saved.task and saved.task["name"] == task.name:
        blueprint = replace(saved, task=tasks.complete(saved.task | options))
    else:
        recipe = source.recipe if task.head_kind is HeadKind.VECTOR else None
        blueprint = replace(saved, task=tasks.complete(options), columns={}, recipe=recipe)
        blueprint = replace(blueprint, windows=saved.windows and task.reads_windows)
    require(
        task.head_kind is HeadKind.VECTOR or keeps_head(source, blueprint),
        f"This model has no head for task={task.name}. Train one, or leave task= out.",
    )
    model = Model(blueprint)
    transfer(source, model)
    model.absent = source.absent
    if model.head_kind is not HeadKind.VECTOR:
        model.takes_pairs = model.takes_pairs or source.takes_pairs
    return model


def with_pooler(source: Model, pooler: str) -> Model:
    """The bare encoder, with its `pooler` option replaced."""
    options = adjusted(source, {"pooler": pooler})
    model = Model(replace(source.blueprint, encoder=options, task=None, recipe=None))
    own, saved = model.weights(), source.weights()
    _copy({key: saved[key] for key in own if key in saved}, source, model)
    model.absent = tuple(key for key in own if key not in saved or key in source.absent)
    return model
