"""One label for each text, or each pair of texts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Batch,
    Decoding,
    Encoder,
    Example,
    LinearHead,
    Row,
    Target,
    Task,
    TaskOutput,
    TaskSpec,
    require,
    require_choice,
    tasks,
)

from ._labelling import class_metrics

NEGATIVE = re.compile(
    r"(0|-1|no|false|bad|ham|neg(ative)?)$|(not|non|no)[-_ ]|[差负否不非]|消极", re.I
)


@tasks.register("classification")
class Classification(Task):
    """A linear head on `pooled_output`."""

    target = Target.LABEL
    objective = "accuracy"
    decoding_options = ()
    scoring_options = ("positive_label",)

    @dataclass
    class Config:
        class_weights: Any = None  # "balanced", or a weight for each label by name
        positive_label: str | None = None  # whose F1 is reported when there are two labels

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        labels = spec.labels
        require(
            len(labels) > 1,
            f"Every training row has the label {''.join(labels)!r}. Check data.label: "
            "classification needs at least two.",
        )
        self.numbers = {label: number for number, label in enumerate(labels)}
        self.positive = config.positive_label or max(
            labels[::-1], key=lambda each: not NEGATIVE.match(each)
        )
        require_choice("task.positive_label", self.positive, labels)
        self.weights = torch.ones(len(labels))
        given = {} if config.class_weights in (None, "balanced") else config.class_weights
        require(
            isinstance(given, dict)
            and all(isinstance(each, int | float) and each > 0 for each in given.values()),
            f"task.class_weights={given} must be balanced, or positive weights like "
            f"{{good:1,bad:3}}.",
        )
        for label, weight in given.items():
            require_choice("task.class_weights", str(label), labels)
            self.weights[self.numbers[str(label)]] = weight

    def preparation_options(self) -> dict[str, Any]:
        return {}

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.inputs(rows), strict=True):
            yield example | {"label": self.numbers[row.label or ""]}

    def draw(self, example: Example, generator: Any, training: bool) -> Example:
        # Held-out loss is never weighted, so that it compares across runs.
        return example | {"weight": float(self.weights[example["label"]]) if training else 1.0}

    def collate(self, examples: Sequence[Example]) -> Batch:
        labels = torch.tensor([each["label"] for each in examples])
        weights = torch.tensor([each["weight"] for each in examples])
        counts = {"label": weights.sum().item()}
        return Batch(self.pad(examples), {"labels": labels, "weights": weights}, counts)

    def build_head(self, encoder: Encoder) -> nn.Module:
        return LinearHead(encoder, "classification", len(self.numbers))

    def initialise(self, head: LinearHead, examples: Iterable[Example], new: bool) -> None:
        head.count([each["label"] for each in examples])
        if self.config.class_weights == "balanced":
            self.weights = head.prior.mean().cpu() / head.prior.clamp(min=1).cpu()

    def forward(self, encoder: Encoder, head: LinearHead, batch: Batch) -> TaskOutput:
        logits, labels = head(encoder.pool(batch.tokens)), batch.targets["labels"]
        losses = F.cross_entropy(logits, labels, reduction="none") * batch.targets["weights"]
        return TaskOutput({"label": losses.sum()}, {"targets": labels, "guesses": logits.argmax(1)})

    def score(
        self, head: LinearHead, records: dict[str, Tensor], losses: dict[str, float]
    ) -> dict[str, Any]:
        metrics = class_metrics(records["guesses"], records["targets"], self.spec.labels)
        each = {label: figures["f1"] for label, figures in metrics["per_class"].items()}
        f1: dict[str, Any] = {"f1": fmean(each.values())}
        if len(self.numbers) == 2:
            f1 = {"f1": each.get(self.positive, 0.0), "positive_label": self.positive}
        return {"accuracy": metrics["accuracy"]} | f1 | head.baseline(records["targets"]) | metrics

    def predict(
        self, encoder: Encoder, head: LinearHead, rows: Sequence[Row], decoding: Decoding
    ) -> list[dict[str, Any]]:
        scores, numbers = head(encoder.pool(self.pad(self.inputs(rows), encoder))).softmax(1).max(1)
        return [
            {"label": self.spec.labels[number], "score": score}
            for number, score in zip(numbers.tolist(), scores.tolist(), strict=True)
        ]

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['label']} ({prediction['score']:.2f})"
