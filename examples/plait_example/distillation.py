"""A small classifier that learns from a frozen, larger one (Hinton et al., 2015).

    plait train task=distillation task.teacher=runs/big tokenizer.path=runs/big data.train=FILE

Rows may have a blank label, as long as each label is in some row: the teacher alone teaches those.
An optional `weight` column says how much each row counts.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import plait
from plait import (
    TEXTS,
    Batch,
    Cell,
    Encoder,
    Example,
    Field,
    Fields,
    HeadKind,
    Label,
    LinearHead,
    Metric,
    Records,
    Row,
    Task,
    TaskOutput,
    require,
    require_positive,
    require_share,
    tasks,
)

UNLABELLED = -1


class Weight(Field):
    """How much a row counts in training."""

    names = ("importance", "confidence")
    is_target = optional = True

    def parse(self, cell: Cell) -> float:
        weight = float(cell.text())  # Plait adds the file and the line to a ValueError
        require(0 < weight < math.inf, f"the weight {weight} must be above 0.")
        return weight

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> str:
        return str(generator.uniform(0.5, 2))


class TeachersLabel(Label):
    """A label that `plait check` draws from the teacher's own."""

    optional = True
    teacher = None
    known = ()

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> str:
        self.known = self.known or open_teacher(self.teacher).labels
        return str(generator.choice(self.known))


def open_teacher(name: str | None) -> plait.Model:
    require(name, "Name a trained classifier with task.teacher=MODEL.")
    return plait.load(name, "cpu").model.requires_grad_(False)


@tasks.register("distillation")
class Distillation(Task):
    """Match a frozen teacher's probabilities, and the true labels where there are any."""

    fields = {**TEXTS, "label": TeachersLabel(), "weight": Weight()}
    metrics = {"accuracy": Metric(higher_is_better=True)}
    head_kind = HeadKind.SEQUENCE  # which is all that `plait export` needs to know
    training_options = ("temperature", "teacher_share")

    @dataclass
    class Config:
        teacher: str | None = None
        temperature: float = 2.0
        teacher_share: float = 0.8  # of the loss

        def __post_init__(self) -> None:
            require_positive("task.", self, "temperature")
            require_share("task.", self, "teacher_share")

    @classmethod
    def fields_for(cls, config: Config) -> Fields:
        return {**cls.fields, "label": TeachersLabel(teacher=config.teacher)}

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.inputs(rows), strict=True):
            label = UNLABELLED if row.label is None else self.spec.labels.index(row.label)
            yield example | {"label": label, "weight": row.weight or 1}

    def draw(self, example: Example, generator: Any, training: bool, progress: float) -> Example:
        return example if training else example | {"weight": 1}

    def collate(self, examples: Sequence[Example]) -> Batch:
        labels = torch.tensor([each["label"] for each in examples])
        weights = torch.tensor([float(each["weight"]) for each in examples])
        counts = {
            "label": float(weights[labels != UNLABELLED].sum()),
            "teacher": float(weights.sum()),
        }
        return Batch(self.pad(examples), {"labels": labels, "weights": weights}, counts)

    def build_head(self, encoder: Encoder) -> nn.Module:
        require(self.spec.labels, "Some rows need a label, in a column called label.")
        return LinearHead(encoder, self.name, len(self.spec.labels))

    def build_parts(self, encoder: Encoder) -> dict[str, nn.Module]:
        name, teacher = self.config.teacher, open_teacher(self.config.teacher)
        require(
            teacher.tokenizer.fingerprint == self.tokenizer.fingerprint,
            f"The teacher must read the same tokens as the student. Add tokenizer.path={name}.",
        )
        require(
            teacher.head_kind is HeadKind.SEQUENCE and set(self.spec.labels) <= set(teacher.labels),
            f"{name} must classify into all of {self.spec.labels}. It has {teacher.labels}.",
        )
        self.teachers_columns = [teacher.labels.index(label) for label in self.spec.labels]
        return {"teacher": teacher}

    def forward(self, encoder: Encoder, head: nn.Module, batch: Batch) -> TaskOutput:
        logits = head(encoder.pool(batch.tokens))
        labels, weights = batch.targets["labels"], batch.targets["weights"]
        errors = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none")
        losses = {"label": (errors * weights).sum()}
        # A saved model has no teacher, so the held-out loss does without one too.
        if head.training:
            heat = self.config.temperature
            taught = self.parts["teacher"](batch.tokens).logits[:, self.teachers_columns]
            own, wanted = ((each.float() / heat).log_softmax(1) for each in (logits, taught))
            gaps = F.kl_div(own, wanted, reduction="none", log_target=True).sum(1)
            losses["teacher"] = heat**2 * (gaps * weights).sum()
        return TaskOutput(losses, {"labels": labels, "guesses": logits.argmax(1)})

    def loss_weights(self, progress: float) -> dict[str, float]:
        return {"label": 1 - self.config.teacher_share, "teacher": self.config.teacher_share}

    def score(self, head: nn.Module, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        right = (records["guesses"] == records["labels"])[records["labels"] != UNLABELLED]
        require(len(right), "No held-out row has a label. Name some that do with data.validation.")
        return {"accuracy": right.double().mean().item()}

    def predict(
        self, encoder: Encoder, head: nn.Module, rows: Sequence[Row], options: Any
    ) -> list[dict[str, Any]]:
        scores, numbers = head(encoder.pool(self.pad(self.inputs(rows), encoder))).softmax(1).max(1)
        return [
            {"label": self.spec.labels[number], "score": score}
            for number, score in zip(numbers.tolist(), scores.tolist(), strict=True)
        ]
