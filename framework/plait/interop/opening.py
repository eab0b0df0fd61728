"""Finding and opening a model, Plait's own or a published one, by path or by name."""

import re
from pathlib import Path

import torch

from plait.console import command
from plait.errors import PlaitError, require
from plait.interop.download import download
from plait.interop.importing import import_model
from plait.model.folder import read_model
from plait.model.model import Model
from plait.model.predictor import Predictor
from plait.model.transfer import with_length, with_pooler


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
    return read_model(folder)


def load(
    model: str | Path,
    device: str | None = None,
    batch_size: int = 32,
    pooler: str | None = None,
    *,
    pairs: bool | None = None,
    max_length: int | None = None,
    windows: bool | None = None,
    precision: str | int | None = None,
    revision: str | None = None,
) -> Predictor:
    """Open a run folder, a model folder, or a Hugging Face name or folder.

    `pooler` replaces the model's own way to make a vector for `encode`, and leaves the head
    behind. `pairs` says whether an input is two texts, and `max_length` replaces the saved one.
    `windows` says whether a longer input is read whole, or cut.
    `precision` is "32", "bf16" or "16"; a CUDA device defaults to half.
    """
    require(batch_size > 0, f"A batch size of {batch_size} is too small. Use 1 or more.")
    opened = open_model(model, revision)
    if pooler is not None:
        opened = with_pooler(opened, pooler)
    if max_length is not None or windows is not None:
        opened = with_length(opened, max_length, windows)
    if pairs is not None:
        opened.takes_pairs = pairs
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    named = None if precision is None else str(precision)
    return Predictor(opened.to(device), str(model), batch_size, named)
