"""The head and the metrics that the supervised tasks share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from plait import Encoder, dropout, linear

CONFUSION_LABELS = 30  # the commonest ones; a larger matrix cannot be read


class LinearHead(nn.Module):
    prior: Tensor  # how often each label stood in training

    def __init__(self, encoder: Encoder, task: str, outputs: int) -> None:
        super().__init__()
        self.transform = encoder.head_transform(task) or nn.Identity()
        self.output = linear(encoder.hidden_size, outputs)
        # As in BERT, the head drops what the encoder drops, so one option turns all of it off.
        self.rate: float = getattr(getattr(encoder, "config", None), "dropout", 0.0)
        self.register_buffer("prior", torch.zeros(outputs))

    def forward(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.output(dropout(self.transform(hidden), self.rate, self.training))
        return logits

    def count(self, labels: Sequence[int]) -> None:
        self.prior.copy_(torch.tensor(labels).bincount(minlength=len(self.prior)))

    def baseline(self, targets: Tensor) -> dict[str, float]:
        """The accuracy of always giving training's commonest label, if that is known."""
        if not self.prior.any():
            return {}
        return {"baseline_accuracy": (targets == int(self.prior.argmax())).double().mean().item()}


def precision_recall_f1(right: float, guessed: float, present: float) -> dict[str, float]:
    return {
        "precision": right / max(guessed, 1),
        "recall": right / max(present, 1),
        "f1": 2 * right / max(guessed + present, 1),
        "support": present,
    }


def class_metrics(guesses: Tensor, targets: Tensor, labels: Sequence[str]) -> dict[str, Any]:
    """Accuracy, MCC, figures for each class, and a confusion matrix."""
    from torchmetrics.functional.classification import (  # slow to import, and predict needs none
        multiclass_confusion_matrix,
        multiclass_matthews_corrcoef,
    )

    # Only the labels that occur, since a matrix of all of them may not fit in memory.
    seen, numbers = torch.stack([guesses, targets]).unique(return_inverse=True)
    inputs = numbers[0], numbers[1], max(2, len(seen))
    matrix = multiclass_confusion_matrix(*inputs)[: len(seen), : len(seen)]  # (true, guessed)
    names = [labels[number] for number in seen.tolist()]
    counts = zip(
        matrix.diag().tolist(), matrix.sum(0).tolist(), matrix.sum(1).tolist(), strict=True
    )
    shown = matrix.sum(1).argsort(descending=True, stable=True)[:CONFUSION_LABELS].sort().values
    varied = all(len(each.unique()) > 1 for each in numbers)
    return {
        "accuracy": (guesses == targets).double().mean().item(),
        "mcc": multiclass_matthews_corrcoef(*inputs).item() if varied else 0.0,
        "per_class": {
            name: precision_recall_f1(*each) for name, each in zip(names, counts, strict=True)
        },
        "confusion": {
            "labels": [names[number] for number in shown.tolist()],
            "counts": matrix[shown][:, shown].tolist(),
        },
    }
