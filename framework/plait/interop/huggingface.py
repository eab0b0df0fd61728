"""Hugging Face folders, in and out, through an encoder's one table of key names."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from plait.console import stderr
from plait.contract.conversion import Conversion, KeyTable
from plait.contract.registry import encoders, tasks
from plait.contract.rows import Target
from plait.errors import LOG_IN, PlaitError, listing, require
from plait.files import new_folder, read_json, write_json, write_text
from plait.interop.sentence_transformers import RECIPE_FILES, is_cross_encoder, read_recipe
from plait.model.model import Blueprint, Model
from plait.model.weights import load_strictly, portable, read_tensors
from plait.tokenization.loading import ROLES, load_tokenizer

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
SMALL_FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.txt",
]
PAIRS_MARK = "plait_takes_pairs"  # in an exported config.json
MOST_SPARE_ROWS = 256  # embedding tables are padded to a round size, but no further


def download(name: str, revision: str | None, weights: bool) -> Path:
    """Fetch what Plait needs of a published model, and one copy of its weights."""
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(files: list[str]) -> Path:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files)
        )

    if not stderr.is_terminal:
        disable_progress_bars()
    try:
        folder = fetch(SMALL_FILES)
        if not weights:
            return folder
        _encoder_for(read_json(folder / "config.json"), name)  # refuse before the large download
        revision = folder.name  # the commit, so that all files come from the same one
        for file in WEIGHT_FILES:
            fetch([*RECIPE_FILES, file, f"{file}.index.json", file.replace(".", "-*.")])
            if any(folder.glob(f"{file}*")):
                break
    except PlaitError:
        raise
    except Exception as error:  # the client passes on the errors of its HTTP library too
        raise _not_fetched(name, revision, error) from None
    return folder


def _not_fetched(name: str, revision: str | None, error: Exception) -> PlaitError:
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    answers = [getattr(each, "response", None) for each in (error, error.__cause__)]
    denied = any(getattr(each, "status_code", None) in (401, 403) for each in answers)
    advice = "Check the name and the network."
    if isinstance(error, RevisionNotFoundError):
        advice = f"It has no branch, tag or commit {revision}."
    elif denied or isinstance(error, RepositoryNotFoundError):  # a private one is "not found"
        advice = f"Check the name. {LOG_IN}"
    cause = str(error).partition("\n")[0]
    return PlaitError(
        f"{name} is not a folder here, and could not be fetched from Hugging Face ({cause}). "
        f"{advice}"
    )


def _encoder_for(theirs: dict[str, Any], source: str) -> tuple[str, Conversion]:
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
    return owner.name, owner.conversion  # type: ignore[attr-defined]


def _their_names(key: str, conversion: Conversion, task: str | None) -> tuple[str, ...]:
    """The names of the tensors that make up one of ours. Empty if they have no such thing."""
    part, _, name = key.partition(".")
    table: KeyTable = conversion.encoder_keys
    prefix = f"{conversion.prefix}."
    if part == "head":
        table, prefix = conversion.heads[task or ""][1], ""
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


def _takes_pairs(folder: Path, theirs: dict[str, Any]) -> bool | None:
    # transformers keeps our mark when it trains the model further, perhaps on other inputs.
    if PAIRS_MARK in theirs and "transformers_version" not in theirs:
        return bool(theirs[PAIRS_MARK])
    return True if is_cross_encoder(folder, theirs) else None


def import_model(folder: Path, source: str) -> Model:
    theirs = read_json(folder / "config.json")
    name, conversion = _encoder_for(theirs, source)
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
    task, labels = conversion.read_task(theirs, set(tensors))
    recipe, stated = read_recipe(folder), folder / "tokenizer_config.json"
    length = read_json(stated).get("model_max_length") if stated.is_file() else None
    length = (recipe and recipe.max_length) or length or positions
    blueprint = Blueprint(
        encoder={
            "name": name,
            **dataclasses.asdict(encoders.configure({"name": name, **options})[1]),
        },
        task={"name": task, **dataclasses.asdict(tasks.configure({"name": task})[1])}
        if task
        else None,
        direction=direction,
        tokenizer=tokenizer,
        vocab_size=rows,
        max_length=int(min(positions, length)),
        labels=tuple(labels),
    )
    model = Model(blueprint)
    model.recipe = recipe
    if task and model.task.target in (Target.LABEL, Target.NUMBER):
        model.takes_pairs = _takes_pairs(folder, theirs)
    ours = dict(model.named_buffers())  # statistics of ours, of which a checkpoint knows nothing
    ours = {key: each for key, each in ours.items() if key in model.state_dict()}
    for key, _ in model.named_parameters():
        names = _their_names(key, conversion, task)
        if names and all(each in tensors for each in names):
            ours[key] = torch.cat([tensors.pop(each) for each in names])
    # What remains may be another task's head, or a tied copy. Part of the encoder may not remain.
    ours |= {key: each for key, each in tensors.items() if key.startswith(f"{conversion.prefix}.")}
    blueprint.untrained = model.absent = load_strictly(model, ours, source, conversion.optional)
    return model


def export_model(model: Model, target: Path) -> None:
    blueprint, conversion = model.blueprint, model.encoder.conversion
    require(blueprint.task, "This model has no head, and is a Hugging Face model already.")
    task = model.task.name
    if conversion is None or task not in conversion.heads:
        obstacle = f"the {task} head" if conversion else f"the encoder {model.encoder.name}"
        raise PlaitError(
            f"transformers has no architecture identical to {obstacle}, so this model cannot be "
            "exported. Use it through plait predict or plait.load."
        )
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{target} already exists and is not an empty folder. Name a new one.",
    )
    config = encoders.configure(blueprint.encoder)[1]
    theirs = conversion.write_config(config, blueprint.encoder_spec, task, blueprint.labels)
    theirs |= {"model_type": conversion.model_type, "architectures": [conversion.heads[task][0]]}
    if model.takes_pairs is not None:
        theirs[PAIRS_MARK] = model.takes_pairs
    tokenizer = blueprint.tokenizer
    theirs |= {f"{key}_token_id": tokenizer.start_id for key in ("bos", "cls")}
    theirs |= {f"{key}_token_id": tokenizer.end_id for key in ("eos", "sep")}
    ours = dict(model.encoder.named_parameters(prefix="encoder"))
    head = {f"head.{key}": each for key, each in model.task.exported(model.head).items()}
    tensors: dict[str, Tensor] = {}
    for key, tensor in (ours | head).items():
        if not (key in blueprint.untrained and key.startswith(conversion.optional)):
            names = _their_names(key, conversion, task)
            require(names, f"transformers has no place for {key}, so this cannot be exported.")
            tensors |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    settings = {ROLES[role][0]: token for role, token in vars(tokenizer.special).items()} | {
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
