"""`plait.predict` and `plait.encode`, for a model that is used once."""

import os
from typing import Any

from plait.errors import PlaitError
from plait.interop.loading import load
from plait.model.answering import Answerer, Encoding
from plait.model.inputs import Inputs
from plait.model.predictions import Predictions


def _opened(model: str | os.PathLike[str] | Answerer, data: Inputs) -> Answerer:
    if isinstance(data, str) and os.path.isfile(data):  # noqa: PTH113 (Path raises on long texts)
        raise PlaitError(f"{data} is a file. Read it into a table, or for a text, give a list.")
    opened: Answerer = model if isinstance(model, Answerer) else load(model)
    return opened


def predict(model: str | os.PathLike[str] | Answerer, data: Inputs, **options: Any) -> Predictions:
    """`plait.load(model).predict(data, **options)`"""
    return _opened(model, data).predict(data, **options)


def encode(model: str | os.PathLike[str] | Answerer, data: Inputs, **options: Any) -> Encoding:
    """`plait.load(model).encode(data, **options)`"""
    return _opened(model, data).encode(data, **options)
