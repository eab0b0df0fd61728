"""The metrics and the picture that the supervised tasks share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait import figure, short

CONFUSION_LABELS = 30  # the commonest ones; a larger matrix cannot be read


def precision_recall_f1(right: float, guessed: float, present: float) -> dict[str, float]:
    return {
        "precision": right / max(guessed, 1),
        "recall": right / max(present, 1),
        "f1": 2 * right / max(guessed + present, 1),
        "support": present,
    }


def class_metrics(guesses: Tensor, targets: Tensor, labels: Sequence[str]) -> dict[str, Any]:
    """Accuracy, MCC, figures for each class that occurs, and a confusion matrix.

    All come from three counts for each label, since a matrix of all labels may not fit in memory.
    """
    right, guessed, present = (
        each.bincount(minlength=len(labels))
        for each in (targets[guesses == targets], guesses, targets)
    )
    seen = (guessed + present).nonzero()[:, 0]
    figures = torch.stack([right, guessed, present], 1)[seen].tolist()
    commonest = present[seen].argsort(descending=True, stable=True)[:CONFUSION_LABELS]
    shown = seen[commonest].sort().values
    return {
        "accuracy": (guesses == targets).double().mean().item(),
        "mcc": _matthews(right.double(), guessed.double(), present.double()),
        "per_class": {
            labels[number]: precision_recall_f1(*each)
            for number, each in zip(seen.tolist(), figures, strict=True)
        },
        "confusion": {
            "labels": [labels[number] for number in shown.tolist()],
            "of": len(seen),
            "counts": _confusion(guesses, targets, shown).tolist(),
        },
    }


def _matthews(right: Tensor, guessed: Tensor, present: Tensor) -> float:
    """Matthews' correlation for any number of classes. It is 0 if either side never varies."""
    total = present.sum()
    covariance = right.sum() * total - guessed @ present
    variances = (total**2 - guessed @ guessed) * (total**2 - present @ present)
    return float(covariance / variances.sqrt()) if variances > 0 else 0.0


def _confusion(guesses: Tensor, targets: Tensor, shown: Tensor) -> Tensor:
    """(true, guessed) counts among the `shown` labels, which are in ascending order."""
    among = torch.isin(guesses, shown) & torch.isin(targets, shown)
    rows, columns = (torch.searchsorted(shown, each[among]) for each in (targets, guesses))
    return (rows * len(shown) + columns).bincount(minlength=len(shown) ** 2).view(len(shown), -1)


def draw_confusion(path: Path, labels: list[str], counts: list[list[int]], of: int = 0) -> None:
    title = "Validation"
    if of > len(labels):
        title += f": the {len(labels)} commonest of {of:,} labels. report.html has them all."
    matrix, side = np.array(counts), 3.5 + 0.35 * len(labels)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    names = [short(label) for label in labels]
    with figure(path, side, side, "".join(labels)) as drawing:
        axes = drawing.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*matrix.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(
                column,
                row,
                str(matrix[row, column]),
                ha="center",
                va="center",
                color=colour,
                size=9,
            )
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted", ylabel="true", title=title)
