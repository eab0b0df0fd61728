"""Reading a Hugging Face folder, through an encoder's one table of key names."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plait.contract.conversion import Conversion, Weights
from plait.contract.encoder_spec import Direction
from plait.contract.head_kind import HeadKind
from plait.contract.registry import encoders, tasks
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.interop.conversions import (
    HEAD_MARK,
    OPTIONS_MARK,
    PAIRS_MARK,
    WEIGHT_FILES,
    WINDOWS_MARK,
    encoder_for,
    their_names,
)
from plait.interop.sentence_transformers import is_cross_encoder, read_length, read_recipe
from plait.model.blueprint import Blueprint
from plait.model.model import Model
from plait.model.weights import load_strictly, read_tensors
from plait.tokenization.loading import load_tokenizer

# Embedding tables are padded to a round size, but no further: this, or a hundredth of a large one.
MOST_SPARE_ROWS = 256


def _read_weights(folder: Path) -> dict[str, Tensor]:
    files: Iterable[str] = []
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            files = files or [name]
        elif (index := folder / f"{name}.index.json").is_file():
            files = files or sorted(set(read_json(index)["weight_map"].values()))
    require(files, f"{folder} holds neither {' nor '.join(WEIGHT_FILES)}.")
    return {key: each for file in files for key, each in read_tensors(folder / file)[0].items()}


def _prefixed(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Named as in a model with a head, and as transformers names layer norms today."""
    bare = not any(key.startswith(f"{prefix}.") for key in tensors)
    lacking = f"{prefix}." if bare else ""
    return {
        lacking + re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key)): each
        for key, each in tensors.items()
        if not key.endswith(("position_ids", "token_type_ids"))  # ranges, not weights
    }


def _mark(theirs: dict[str, Any], name: str) -> Any:
    # transformers keeps our marks when it trains the model further, perhaps on other inputs.
    return None if "transformers_version" in theirs else theirs.get(name)


def _task_for(
    kind: HeadKind | None, direction: Direction, theirs: dict[str, Any]
) -> tuple[dict[str, Any] | None, list[str]]:
    """The options of the task that claims a published head, if one does, and the head's labels."""
    names = theirs.get("id2label") or {n: f"LABEL_{n}" for n in range(theirs.get("num_labels", 2))}
    outputs = [str(names[key]) for key in sorted(names, key=int)]
    for task in tasks.usable() if kind else ():
        suits = task.head_kind is kind and direction in task.directions and "claims" in vars(task)
        if suits and (labels := task.claims(theirs, outputs)) is not None:
            return tasks.complete({"name": task.name}), labels
    return None, []


def published_blueprint(folder: Path, source: str) -> tuple[Blueprint, Conversion]:
    """All that can be known, and refused, without the weights. It has no task yet."""
    theirs = read_json(folder / "config.json")
    name, conversion = encoder_for(theirs, source)
    try:
        options, direction = conversion.read_config(theirs)
        rows = theirs["vocab_size"]
        positions = options.get("max_positions") or theirs["max_position_embeddings"]
    except KeyError as error:
        raise PlaitError(f"{source}: config.json does not give {error}.") from None
    encoder = encoders.complete({"name": name, **options})
    tokenizer = load_tokenizer(folder, convert=conversion.converts_tokenizer)
    require(
        0 <= rows - tokenizer.vocab_size <= max(MOST_SPARE_ROWS, rows // 100),
        f"The tokenizer in {source} has {tokenizer.vocab_size:,} pieces and config.json has a "
        f"vocab_size of {rows:,}. Use the tokenizer that the weights were trained with.",
    )
    return Blueprint(encoder, None, direction, tokenizer, rows, positions), conversion


def import_model(folder: Path, source: str) -> Model:
    theirs = read_json(folder / "config.json")
    bare, conversion = published_blueprint(folder, source)
    tensors = conversion.read_weights(folder) or _read_weights(folder)
    tensors = _prefixed(tensors, conversion.prefix)
    kind, recipe = conversion.read_head(theirs, set(tensors)), read_recipe(folder)
    if kind is None and recipe and not recipe.obstacle:
        kind = HeadKind.VECTOR
    task, labels = _task_for(kind, bare.direction, theirs)
    stated = folder / "tokenizer_config.json"
    length = read_json(stated).get("model_max_length") if stated.is_file() else None
    length = int(
        min(bare.max_length, (recipe and read_length(folder)) or length or bare.max_length)
    )
    blueprint = replace(bare, task=task, max_length=length, labels=tuple(labels), recipe=recipe)
    model = Model(replace(blueprint, windows=bool(_mark(theirs, WINDOWS_MARK))))
    if model.head_kind is HeadKind.SEQUENCE:
        model.takes_pairs = _mark(theirs, PAIRS_MARK)
        if model.takes_pairs is None and is_cross_encoder(folder, theirs):
            model.takes_pairs = True
    ours = dict(model.named_buffers())  # mostly statistics of which a checkpoint knows nothing
    ours = {key: each for key, each in ours.items() if key in model.state_dict()}
    for key, values in (_mark(theirs, HEAD_MARK) or {}).items():
        if f"head.{key}" in ours:
            ours[f"head.{key}"] = torch.tensor(values)
    for key in model.state_dict():
        names = their_names(key, conversion, model.head_kind)
        if names and all(each in tensors for each in names):
            parts = [tensors.pop(each) for each in names]
            ours[key] = torch.cat(parts) if len(parts) > 1 else parts[0]
    # What remains may be another task's head, or a tied copy. Part of the encoder may not remain.
    prefix = f"{conversion.prefix}."
    for key, each in tensors.items():
        if key.startswith(prefix) and not key.removeprefix(prefix).startswith(conversion.unused):
            ours[key] = each
    model.absent = load_strictly(model, ours, source, conversion.optional)
    model.mark_untrained(model.absent)
    options = _mark(theirs, OPTIONS_MARK)
    return _as_before_export(model, conversion, options, source) if options else model


def _as_before_export(
    exported: Model, conversion: Conversion, options: dict[str, Any], source: str
) -> Model:
    """What stood in for it has the same logits, but would not train on as well."""
    theirs = Weights(exported.blueprint.encoder, exported.weights())
    encoder, tensors = conversion.from_theirs(theirs, options)
    model = Model(replace(exported.blueprint, encoder=encoder))
    model.load_weights(tensors, source)
    model.takes_pairs = exported.takes_pairs
    return model
