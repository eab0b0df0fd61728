"""Finding and opening a model, Plait's own or a published one, by path or by name."""

import re
from pathlib import Path

from plait.console import command
from plait.errors import PlaitError, require
from plait.interop.download import download
from plait.interop.importing import import_model
from plait.interop.onnx_folder import is_onnx_folder
from plait.model.checkpoint_file import is_checkpoint, model_in
from plait.model.folder import read_model
from plait.model.model import Model


def find_model(name: str | Path, revision: str | None = None, weights: bool = True) -> Path:
    """The folder behind a run folder, a model folder, or a Hugging Face name or folder.

    A checkpoint stands for itself.
    """
    path = Path(name).expanduser()
    if not path.exists():
        could_be_name = re.fullmatch(r"[\w-][\w.-]*(/[\w.-]+)?", str(name), re.ASCII)
        require(
            could_be_name and path.parts[0] != "runs" and path.suffix != ".ckpt",
            f"There is no model at {name}. Train one there first, or name a run folder, a model "
            "folder or a Hugging Face model (to fine-tune, with encoder.path=).",
        )
        return download(str(name), revision, weights)
    require(
        not revision, f"{name} is here on disk, so it has no revision {revision}. Leave it out."
    )
    if is_checkpoint(path):
        return path
    require(path.is_dir(), f"{name} is a file. Name the run folder or model folder that holds it.")
    require(
        not is_onnx_folder(path),
        f"{name} is an ONNX folder, which can only predict, encode and be evaluated. Name the "
        "model that it was exported from.",
    )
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
    if is_checkpoint(folder):
        return model_in(folder)
    if not (folder / "model.json").is_file():
        return import_model(folder, str(name)).eval()
    return read_model(folder)
