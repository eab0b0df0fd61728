"""From a classifier's logits to its label, or to several labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait import TEXTS, Label, Network, PlaitError, Row, pipelines, require_positive, require_share

from ._cells import SEPARATORS, first_joined, listed_in
from ._documents import PooledPipeline
from ._label_lists import Labels
from ._probabilities import extras, likeliest, scored, sigmoid, softmax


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


@dataclass
class LabelOptions:
    top_k: int | None = field(default=None, metadata={"help": "list so many of the likeliest"})
    probabilities: bool = field(default=False, metadata={"help": "give every label's"})
    threshold: float | None = None

    def __post_init__(self) -> None:
        require_positive("", self, "top_k")
        require_share("", self, "threshold")


@pipelines.register("classification")
class ClassificationPipeline(PooledPipeline):
    fields = {**TEXTS, "label": OneLabel()}
    head_values = ("temperature",)

    @dataclass
    class Options(LabelOptions):
        threshold: float | None = field(default=None, metadata={"help": "abstain below this score"})

    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        labels, answers = self.spec.labels, []
        for scores in softmax(self.logits(rows, network)):
            (answer,) = scored(labels, scores, [int(scores.argmax())])
            if answer["score"] < (options.threshold or 0):
                answer["label"] = None
            answers.append(answer | extras(labels, scores, options))
        return answers


@pipelines.register("multi_label")
class MultiLabelPipeline(PooledPipeline):
    fields = {**TEXTS, "label": Labels()}
    head_values = ("temperature", "thresholds")

    @dataclass
    class Options(LabelOptions):
        threshold: float | None = field(default=None, metadata={"help": "replaces the saved ones"})

    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        labels, answers = self.spec.labels, []
        thresholds = self.head["thresholds"] if options.threshold is None else options.threshold
        for scores in sigmoid(self.logits(rows, network)):
            is_given = scores.astype(np.float32) >= thresholds  # as when they were chosen
            given = [number for number in likeliest(scores, None) if is_given[number]]
            answers.append(
                {"labels": scored(labels, scores, given)} | extras(labels, scores, options)
            )
        return answers
