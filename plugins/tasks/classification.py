"""One label for each text, or each pair of texts."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from plait import (
    TEXTS,
    Batch,
    Encoder,
    Example,
    Fields,
    HeadKind,
    Label,
    LinearHead,
    Metric,
    PlaitError,
    Records,
    Row,
    Task,
    TaskOutput,
    TaskSpec,
    require,
    require_choice,
    short,
    tasks,
)

from ._cells import SEPARATORS, first_joined, listed_in
from ._labelling import class_metrics, draw_confusion

NEGATIVE = re.compile(
    r"(0|-1|no|false|bad|ham|neg(ative)?)$|(not|non|no)[-_ ]|[差负否不非]|消极", re.I
)


class OneLabel(Label):
    advice = "Several labels in a row call for task=multi_label, and numbers for task=regression."

    def review(self, labels: Mapping[str, str]) -> None:
        lists = (label for label in labels if len(listed_in(label) or []) > 1)
        if joined := next(lists, None) or first_joined(labels, SEPARATORS):
            raise PlaitError(
                f"{labels[joined]}: {joined!r} looks like several labels, and classification takes "
                "one. Use task=multi_label or, to make each combination a class of its own, "
                "task.combinations=true."
            )


@tasks.register("classification")
class Classification(Task):
    """A linear head on `pooled_output`."""

    fields = {**TEXTS, "label": OneLabel()}
    metrics = {name: Metric(higher_is_better=True) for name in ("accuracy", "f1", "mcc")}
    head_kind = HeadKind.SEQUENCE
    training_options = ("class_weights", "positive_label")
    scoring_options = ("positive_label",)

    @dataclass
    class Config:
        class_weights: Any = None  # "balanced", or a weight for each label by name
        positive_label: str | None = None  # whose F1 is reported when there are two labels
        combinations: bool = False  # a label like "a|b" is meant as a class of its own

    @classmethod
    def fields_for(cls, config: Any) -> Fields:
        return {**cls.fields, "label": Label()} if config.combinations else cls.fields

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

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.inputs(rows), strict=True):
            yield example | {"label": self.numbers[row.label]}

    def draw(self, example: Example, generator: Any, training: bool, progress: float) -> Example:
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

    def score(self, head: LinearHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        metrics = class_metrics(records["guesses"], records["targets"], self.spec.labels)
        each = {label: figures["f1"] for label, figures in metrics["per_class"].items()}
        f1: dict[str, Any] = {"f1": fmean(each.values())}
        if len(self.numbers) == 2:
            f1 = {"f1": each.get(self.positive, 0.0), "positive_label": self.positive}
        return {"accuracy": metrics["accuracy"]} | f1 | head.baseline(records["targets"]) | metrics

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        return [f"f1 is that of the label {short(self.positive)}"] if len(self.numbers) == 2 else []

    def plot(self, scores: dict[str, Any], folder: Path) -> None:
        draw_confusion(folder / "confusion.png", **scores["confusion"])

    def predict(
        self, encoder: Encoder, head: LinearHead, rows: Sequence[Row], options: Any
    ) -> list[dict[str, Any]]:
        scores, numbers = head(encoder.pool(self.pad(self.inputs(rows), encoder))).softmax(1).max(1)
        return [
            {"label": self.spec.labels[number], "score": score}
            for number, score in zip(numbers.tolist(), scores.tolist(), strict=True)
        ]

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['label']} ({prediction['score']:.2f})"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        single = theirs.get("problem_type") in (None, "single_label_classification")
        return labels if single and len(labels) > 1 else None
