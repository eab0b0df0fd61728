"""From logits to probabilities, and to the lists of labels that `predict` gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def log_softmax(logits: NDArray[Any], axis: int = -1) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    return np.exp(log_softmax(logits))


def sigmoid(logits: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


def likeliest(scores: NDArray[Any], count: int | None) -> list[int]:
    return list(np.argsort(-scores, kind="stable")[:count].tolist())


def scored(labels: Sequence[str], scores: NDArray[Any], numbers: Sequence[int]) -> list[Any]:
    return [{"label": labels[number], "score": float(scores[number])} for number in numbers]


def extras(labels: Sequence[str], scores: NDArray[Any], options: Any) -> dict[str, Any]:
    """What the options `top_k` and `probabilities` add to a prediction."""
    found: dict[str, Any] = {}
    if options.top_k:
        found["top"] = scored(labels, scores, likeliest(scores, options.top_k))
    if options.probabilities:
        found["probabilities"] = dict(zip(labels, scores.tolist(), strict=True))
    return found
