"""`plait.load`, which imports torch only for a model that needs it."""

import os
from typing import Any

from plait.errors import require
from plait.interop.onnx_folder import OnnxPredictor, is_onnx_folder
from plait.speed import collector_paused


def load(
    model: str | os.PathLike[str],
    device: str | None = None,
    batch_size: int = 32,
    pooler: str | None = None,
    *,
    pairs: bool | None = None,
    max_length: int | None = None,
    windows: bool | None = None,
    precision: str | int | None = None,
    revision: str | None = None,
) -> Any:
    """Open a run folder, a model folder, an ONNX folder, or a Hugging Face name or folder.

    `pooler` replaces the model's own way to make a vector for `encode`, and leaves the head
    behind. `pairs` says whether an input is two texts, and `max_length` replaces the saved one.
    `windows` says whether a longer input is read whole, or cut.
    `precision` is "32", "bf16" or "16"; a CUDA device defaults to half.
    """
    require(batch_size > 0, f"A batch size of {batch_size} is too small. Use 1 or more.")
    name = os.fspath(model)
    if is_onnx_folder(name):
        require(
            pooler is None and revision is None and str(precision or 32) == "32",
            f"{name} is an ONNX folder, whose pooler, precision and revision were fixed on export.",
        )
        return OnnxPredictor(name, device, batch_size, pairs, max_length, windows)
    with collector_paused():
        import torch

        from plait.interop.opening import open_model
        from plait.model.predictor import Predictor
        from plait.model.transfer import with_length, with_pooler

    opened = open_model(name, revision)
    if pooler is not None:
        opened = with_pooler(opened, pooler)
    if max_length is not None or windows is not None:
        opened = with_length(opened, max_length, windows)
    if pairs is not None:
        opened.takes_pairs = pairs
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    named = None if precision is None else str(precision)
    return Predictor(opened.to(device), name, batch_size, named)
