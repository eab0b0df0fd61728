"""Plait's model folder, and the search for a model by path or by name."""

import re
from pathlib import Path

import safetensors.torch

from plait.console import command
from plait.errors import PlaitError, require
from plait.files import new_folder, read_json, replacing, write_json, write_text
from plait.model.huggingface import download, import_model
from plait.model.model import Blueprint, Model
from plait.model.weights import load_strictly, portable, read_tensors
from plait.tokenization.loading import read_backend

WEIGHTS = "model.safetensors"


def save_model(model: Model, folder: Path, step: int) -> None:
    """Within a run only the weights change, so replacing that one file replaces the whole."""
    if not folder.exists():
        with new_folder(folder) as partial:
            write_json(partial / "model.json", model.blueprint.describe())
            write_text(partial / "tokenizer.json", model.blueprint.tokenizer.definition)
            save_model(model, partial, step)
        return
    about = {"origin": f"{model.blueprint.tokenizer.fingerprint} {step}"}  # one key: a fixed order
    with replacing(folder / WEIGHTS) as file:
        file.write(safetensors.torch.save(portable(model.state_dict()), about))


def load_weights(model: Model, folder: Path) -> int:
    """Load a model folder's weights. Returns the step at which they were saved."""
    tensors, about = read_tensors(folder / WEIGHTS)
    fingerprint, _, step = about.get("origin", "").partition(" ")
    require(
        fingerprint in ("", model.blueprint.tokenizer.fingerprint),
        f"{folder / 'tokenizer.json'} is not the tokenizer that these weights were trained with. "
        "Restore the one that was saved with them.",
    )
    load_strictly(model, tensors, folder)
    return int(step or 0)


def find_model(name: str | Path, revision: str | None = None, weights: bool = True) -> Path:
    """The folder behind a run folder, a model folder, or a Hugging Face name or folder."""
    path = Path(name).expanduser()
    if not path.exists():
        could_be_name = re.fullmatch(r"[\w-][\w.-]*(/[\w.-]+)?", str(name), re.ASCII)
        require(
            could_be_name and path.parts[0] != "runs",
            f"There is no model at {name}. Train one there first, or name a run folder, a model "
            "folder or a Hugging Face model (to fine-tune, with encoder.path=).",
        )
        return download(str(name), revision, weights)
    require(
        not revision, f"{name} is here on disk, so it has no revision {revision}. Leave it out."
    )
    require(path.is_dir(), f"{name} is a file. Name the run folder or model folder that holds it.")
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file() or (folder / "config.json").is_file():
            return folder
    if (path / "config.yaml").is_file():
        again = command("train", f"resume={name}")
        raise PlaitError(f"The run in {name} has saved no model yet. Continue it: {again}")
    if (path / "results.csv").is_file():
        raise PlaitError(f"{name} is a sweep. Name a trial's folder in it: results.csv ranks them.")
    raise PlaitError(f"{name} holds neither model.json nor config.json, so it is not a model.")


def open_model(name: str | Path, revision: str | None = None) -> Model:
    folder = find_model(name, revision)
    if not (folder / "model.json").is_file():
        return import_model(folder, str(name)).eval()
    described = read_json(folder / "model.json")
    tokenizer = read_backend(folder / "tokenizer.json").to_str()
    model = Model(Blueprint.restore(described, tokenizer, folder / "model.json"))
    load_weights(model, folder)
    return model.eval()
