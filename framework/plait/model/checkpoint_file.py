"""A checkpoint: tensors and plain values only, so it loads with `weights_only`."""

import json
from pathlib import Path
from typing import Any

from plait.contract.registry import adapters
from plait.errors import require
from plait.model.blueprint import Blueprint, require_readable
from plait.model.model import PARTS, Model
from plait.model.weights import read_pickle

CHECKPOINT_VERSION = 3


def is_checkpoint(path: Path) -> bool:
    return path.suffix == ".ckpt" and path.is_file()


def read_checkpoint_file(path: Path) -> dict[str, Any]:
    """In the latest format, whichever it was saved in."""
    checkpoint = read_pickle(path)
    require(
        "pytorch-lightning_version" not in checkpoint,
        f"{path} is in Lightning's format. Name one of Plait's own, from a run's checkpoints/.",
    )
    require_readable(checkpoint, path, CHECKPOINT_VERSION)
    version, state = checkpoint["format_version"], checkpoint["state"]
    if version < 2:
        checkpoint["data_version"] = 1
        state["limits"] = [None] * len(state["validations"])  # not known, and this is the safe one
        state["first_loss"] = state["losses"][0][1] if state["losses"] else None
    if version < 3:  # only a stream had a position, and it had one reader
        place, key = state["position"], f"{checkpoint['data']['train']} 1/1"
        state["position"] = {key: {"place": place}} if place else {}
    return checkpoint


def blueprint_in(checkpoint: dict[str, Any], source: object) -> Blueprint:
    return Blueprint.restore(json.loads(checkpoint["model"]), checkpoint["tokenizer"], source)


def model_in(path: Path) -> Model:
    """What model/ would hold, had it been saved at that step."""
    checkpoint = read_checkpoint_file(path)
    blueprint = blueprint_in(checkpoint, path)
    tensors = {key: n for key, n in checkpoint["weights"].items() if not key.startswith(PARTS)}
    if checkpoint.get("adapter"):
        adapted, (plugin, options) = Model(blueprint), adapters.configure(checkpoint["adapter"])
        adapted.add_adapter(plugin(options))
        adapted.load_weights(tensors, path)
        tensors = adapted.weights()
    model = Model(blueprint)
    model.load_weights(tensors, path)
    return model.eval()
