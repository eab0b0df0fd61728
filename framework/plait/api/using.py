"""`plait.predict` and `plait.encode`, for a model that is used once."""

import os
from typing import Any

from plait.interop.loading import load
from plait.model.answering import Answerer, Encoding
from plait.model.inputs import Inputs
from plait.model.predictions import Predictions


def _opened(model: str | os.PathLike[str] | Answerer) -> Answerer:
    opened: Answerer = model if isinstance(model, Answerer) else load(model)
    return opened


def predict(model: str | os.PathLike[str] | Answerer, data: Inputs, **options: Any) -> Predictions:
    """`plait.load(model).predict(data, **options)`"""
    return _opened(model).predict(data, **options)


def encode(model: str | os.PathLike[str] | Answerer, data: Inputs, **options: Any) -> Encoding:
    """`plait.load(model).encode(data, **options)`"""
    return _opened(model).encode(data, **options)
