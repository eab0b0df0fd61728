"""Hugging Face folders, in and out, through an encoder's one table of key names."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from plait.contract.conversion import Conversion, HeadKind, KeyTable
from plait.contract.encoder_spec import Direction
from plait.contract.registry import encoders, tasks
from plait.errors import PlaitError, listing, require
from plait.files import new_folder, read_json, write_json, write_text
from plait.interop.sentence_transformers import is_cross_encoder, read_recipe
from plait.model.blueprint import Blueprint
from plait.model.model import Model
from plait.model.weights import load_strictly, portable, read_tensors
from plait.tokenization.loading import ROLES, load_tokenizer

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
PAIRS_MARK, HEAD_MARK = "plait_takes_pairs", "plait_head"  # in an exported config.json
MOST_SPARE_ROWS = 256  # embedding tables are padded to a round size, but no further


def _checked(conversion: Conversion) -> Conversion:
    require(
        all(isinstance(kind, HeadKind) for kind in conversion.heads),
        f"{type(conversion).__name__}.heads must be keyed by HeadKind, not by "
        f"{listing(conversion.heads)}. Plait's changelog gives the steps.",
    )
    return conversion


def encoder_for(theirs: dict[str, Any], source: str) -> tuple[str, Conversion]:
    known = {
        each.conversion.model_type: each for each in encoders.usable()[::-1] if each.conversion
    }
    kind = theirs.get("model_type", "bert")  # Google's first configs had no such key
    require(kind in known, f"{source} is a {kind} model. Plait loads {listing(sorted(known))}.")
    require(
        "auto_map" not in theirs,
        f"{source} brings code of its own (auto_map in config.json), which Plait never runs.",
    )
    # A subclass inherits the hook, but the checkpoint belongs to the class that wrote it.
    owner = next(each for each in known[kind].__mro__ if "conversion" in vars(each))
    return owner.name, _checked(owner.conversion)  # type: ignore[attr-defined]


def _their_names(key: str, conversion: Conversion, kind: HeadKind | None) -> tuple[str, ...]:
    """The names of the tensors that make up one of ours. Empty if they have no such thing."""
    part, _, name = key.partition(".")
    table: KeyTable = conversion.encoder_keys
    prefix = f"{conversion.prefix}."
    if kind and part == "head":
        table, prefix = conversion.heads[kind][1], ""
    for ours, theirs in table.items():
        pattern = re.escape(ours).replace(r"\{\}", r"(\d+)")
        if found := re.fullmatch(rf"{pattern}(\.weight|\.bias|)", name):
            *layer, ending = found.groups()
            names = (theirs,) if isinstance(theirs, str) else theirs
            return tuple(prefix + each.format(*layer) + ending for each in names)
    return ()


def _read_weights(folder: Path, prefix: str) -> dict[str, Tensor]:
    files: Iterable[str] = []
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            files = files or [name]
        elif (index := folder / f"{name}.index.json").is_file():
            files = files or sorted(set(read_json(index)["weight_map"].values()))
    require(files, f"{folder} holds neither {' nor '.join(WEIGHT_FILES)}.")
    tensors = {key: each for file in files for key, each in read_tensors(folder / file)[0].items()}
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


def import_model(folder: Path, source: str) -> Model:
    theirs = read_json(folder / "config.json")
    name, conversion = encoder_for(theirs, source)
    try:
        options, direction = conversion.read_config(theirs)
        rows, positions = theirs["vocab_size"], theirs["max_position_embeddings"]
    except KeyError as error:
        raise PlaitError(f"{source}: config.json does not give {error}.") from None
    tokenizer = load_tokenizer(folder)
    require(
        0 <= rows - tokenizer.vocab_size <= MOST_SPARE_ROWS,
        f"The tokenizer in {source} has {tokenizer.vocab_size:,} pieces and config.json has a "
        f"vocab_size of {rows:,}. Use the tokenizer that the weights were trained with.",
    )
    tensors = _read_weights(folder, conversion.prefix)
    task, labels = _task_for(conversion.read_head(theirs, set(tensors)), direction, theirs)
    recipe, stated = read_recipe(folder), folder / "tokenizer_config.json"
    length = read_json(stated).get("model_max_length") if stated.is_file() else None
    length = (recipe and recipe.max_length) or length or positions
    blueprint = Blueprint(
        encoder=encoders.complete({"name": name, **options}),
        task=task,
        direction=direction,
        tokenizer=tokenizer,
        vocab_size=rows,
        max_length=int(min(positions, length)),
        labels=tuple(labels),
    )
    model = Model(blueprint)
    model.recipe = recipe
    if model.head_kind is HeadKind.SEQUENCE:
        model.takes_pairs = _mark(theirs, PAIRS_MARK)
        if model.takes_pairs is None and is_cross_encoder(folder, theirs):
            model.takes_pairs = True
    ours = dict(model.named_buffers())  # statistics of ours, of which a checkpoint knows nothing
    ours = {key: each for key, each in ours.items() if key in model.state_dict()}
    for key, values in (_mark(theirs, HEAD_MARK) or {}).items():
        if f"head.{key}" in ours:
            ours[f"head.{key}"] = torch.tensor(values)
    for key, _ in model.named_parameters():
        names = _their_names(key, conversion, model.head_kind)
        if names and all(each in tensors for each in names):
            ours[key] = torch.cat([tensors.pop(each) for each in names])
    # What remains may be another task's head, or a tied copy. Part of the encoder may not remain.
    ours |= {key: each for key, each in tensors.items() if key.startswith(f"{conversion.prefix}.")}
    model.absent = load_strictly(model, ours, source, conversion.optional)
    model.mark_untrained(model.absent)
    return model


def _their_config(model: Model, conversion: Conversion, kind: HeadKind) -> dict[str, Any]:
    blueprint, task, tokenizer = model.blueprint, model.task, model.blueprint.tokenizer
    _, options = encoders.configure(blueprint.encoder)
    theirs: dict[str, Any] = {"model_type": conversion.model_type}
    theirs["architectures"] = [conversion.heads[kind][0]]
    theirs |= conversion.write_config(options, blueprint.encoder_spec, kind)
    theirs |= {f"{key}_token_id": tokenizer.start_id for key in ("bos", "cls")}
    theirs |= {f"{key}_token_id": tokenizer.end_id for key in ("eos", "sep")}
    if blueprint.labels:
        theirs["id2label"] = dict(enumerate(blueprint.labels))
        theirs["label2id"] = {label: number for number, label in enumerate(blueprint.labels)}
    if model.takes_pairs is not None:
        theirs[PAIRS_MARK] = model.takes_pairs
    if names := task.exported_buffers:
        theirs[HEAD_MARK] = {name: model.head.get_buffer(name).tolist() for name in names}
    return theirs | task.exported_config()


def export_model(model: Model, target: Path) -> None:
    blueprint, conversion = model.blueprint, model.encoder.conversion
    require(blueprint.task, "This model has no head, and is a Hugging Face model already.")
    kind = model.head_kind
    if conversion is None or kind is None or kind not in _checked(conversion).heads:
        obstacle = (
            f"the {model.task.name} head" if conversion else f"the encoder {model.encoder.name}"
        )
        raise PlaitError(
            f"transformers has no architecture identical to {obstacle}, so this model cannot be "
            "exported. Use it through plait predict or plait.load."
        )
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{target} already exists and is not an empty folder. Name a new one.",
    )
    theirs, tokenizer = _their_config(model, conversion, kind), blueprint.tokenizer
    ours = dict(model.encoder.named_parameters(prefix="encoder"))
    head = {f"head.{key}": each for key, each in model.task.exported(model.head).items()}
    tensors: dict[str, Tensor] = {}
    for key, tensor in (ours | head).items():
        if not (key in blueprint.untrained and key.startswith(conversion.optional)):
            names = _their_names(key, conversion, kind)
            require(names, f"transformers has no place for {key}, so this cannot be exported.")
            tensors |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    settings = {ROLES[role]: token for role, token in vars(tokenizer.special).items()} | {
        # Their BertTokenizer would rebuild the pipeline with settings of its own.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": blueprint.max_length,
        "model_input_names": conversion.input_names,
    }
    with new_folder(target.resolve()) as folder:
        write_json(folder / "config.json", theirs)
        write_json(folder / "tokenizer_config.json", settings)
        write_text(folder / "tokenizer.json", tokenizer.definition)
        content = safetensors.torch.save(portable(tensors), {"format": "pt"})
        (folder / WEIGHT_FILES[0]).write_bytes(content)
