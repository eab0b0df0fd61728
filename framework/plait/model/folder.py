"""Plait's model folder."""

from pathlib import Path

from plait.errors import require
from plait.files import new_folder, read_json, write_json, write_text
from plait.model.blueprint import Blueprint
from plait.model.model import Model
from plait.model.weights import read_tensors, write_tensors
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
    write_tensors(folder / WEIGHTS, model.weights(), about)


def load_weights(model: Model, folder: Path) -> int:
    """Load a model folder's weights. Returns the step at which they were saved."""
    tensors, about = read_tensors(folder / WEIGHTS)
    fingerprint, _, step = about.get("origin", "").partition(" ")
    require(
        fingerprint in ("", model.blueprint.tokenizer.fingerprint),
        f"{folder / 'tokenizer.json'} is not the tokenizer that these weights were trained with. "
        "Restore the one that was saved with them.",
    )
    model.load_weights(tensors, folder)
    return int(step or 0)


def read_blueprint(folder: Path) -> Blueprint:
    described = read_json(folder / "model.json")
    tokenizer = read_backend(folder / "tokenizer.json").to_str()
    return Blueprint.restore(described, tokenizer, folder / "model.json")


def read_model(folder: Path) -> Model:
    model = Model(read_blueprint(folder))
    load_weights(model, folder)
    return model.eval()
