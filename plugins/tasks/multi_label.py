"""Any number of labels for each text, or each pair of texts."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    TEXTS,
    Batch,
    Encoder,
    Example,
    Fields,
    HeadKind,
    LinearHead,
    Metric,
    Records,
    Row,
    Task,
    TaskOutput,
    TaskSpec,
    figure,
    require,
    require_share,
    short,
    tasks,
)

from ._label_lists import Labels
from ._labelling import precision_recall_f1

MOST_LABELS = 10_000  # scoring holds a probability for each label of each held-out row
THRESHOLDS = torch.arange(1, 50) / 50  # those that are tried
LEAST_SUPPORT = 10  # validation rows with a label, below which its threshold would be luck
ROUNDS = 2  # of moving each label's threshold
DRAWN_LABELS = 30


class ThresholdHead(LinearHead):
    """Its `prior` is the share of training's rows that have each label."""

    thresholds: Tensor  # the probability from which each label is given

    def __init__(self, encoder: Encoder, labels: int) -> None:
        # To an encoder, this is the head of a classifier.
        super().__init__(encoder, "classification", labels)
        self.register_buffer("thresholds", torch.full((labels,), 0.5))


@tasks.register("multi_label")
class MultiLabel(Task):
    """A yes or a no for each label, from `pooled_output`, at thresholds chosen on validation."""

    fields = {**TEXTS, "label": Labels()}
    metrics = {
        name: Metric(higher_is_better=True) for name in ("f1", "macro_f1", "precision", "recall")
    }
    head_kind = HeadKind.SEQUENCE
    scoring_options = ("separator",)
    exported_buffers = ("thresholds",)

    @dataclass
    class Config:
        separator: str | None = None  # any of these characters separates the labels in a cell

    @dataclass
    class Options:
        threshold: float | None = field(default=None, metadata={"help": "replaces the saved ones"})

        def __post_init__(self) -> None:
            require_share("", self, "threshold")

    @classmethod
    def fields_for(cls, config: Any) -> Fields:
        if not config.separator:
            return cls.fields
        labels = copy.copy(cls.fields["label"])
        labels.separator = config.separator.strip() or config.separator  # type: ignore[attr-defined]
        return {**cls.fields, "label": labels}

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        require(
            2 <= len(spec.labels) <= MOST_LABELS,
            f"multi_label takes from 2 to {MOST_LABELS:,} labels, and the training rows have "
            f"{len(spec.labels):,}. Check data.label.",
        )
        self.numbers = {label: number for number, label in enumerate(spec.labels)}
        self.is_one_of_each = False  # no training row has two labels

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.inputs(rows), strict=True):
            yield example | {"labels": [self.numbers[label] for label in row.label]}

    def collate(self, examples: Sequence[Example]) -> Batch:
        present = np.zeros((len(examples), len(self.numbers)), dtype=bool)
        for flags, example in zip(present, examples, strict=True):
            flags[example["labels"]] = True
        targets = {"present": torch.from_numpy(present)}
        return Batch(self.pad(examples), targets, {"label": len(examples)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return ThresholdHead(encoder, len(self.numbers))

    def initialise(self, head: ThresholdHead, examples: Iterable[Example], new: bool) -> None:
        rows, by_text = [], defaultdict(set)
        for each in examples:
            rows.append(each["labels"])
            if not each["truncated"]:
                by_text[hash(tuple(each["ids"]))].update(each["labels"])
        self.is_one_of_each = max(map(len, rows)) < 2
        spread = sum(len(labels) > 1 for labels in by_text.values())
        require(
            not self.is_one_of_each or spread <= 0.02 * len(rows),
            f"No row has two labels, yet {spread:,} texts stand in several rows with different "
            "ones. Each of those would teach that the others are wrong. Give each text one row.",
        )
        head.count([label for labels in rows for label in labels])
        head.prior.add_(0.5).div_(len(rows) + 1)
        if new:  # or the first steps would go on learning that most labels are absent
            head.output.bias.data.copy_(head.prior.logit())

    def forward(self, encoder: Encoder, head: ThresholdHead, batch: Batch) -> TaskOutput:
        logits = head(encoder.pool(batch.tokens)).to(head.prior.dtype)
        present = batch.targets["present"]
        loss = F.binary_cross_entropy_with_logits(logits, present.to(logits.dtype), reduction="sum")
        return TaskOutput({"label": loss}, {"targets": present, "scores": logits.sigmoid()})

    def tune(self, head: ThresholdHead, records: Records) -> None:
        head.thresholds.copy_(choose_thresholds(records["scores"], records["targets"]))

    def score(
        self, head: ThresholdHead, records: Records, losses: dict[str, float]
    ) -> dict[str, Any]:
        targets, thresholds = records["targets"], head.thresholds.cpu()
        guesses = records["scores"] >= thresholds
        counts = torch.stack([(guesses & targets).sum(0), guesses.sum(0), targets.sum(0)], 1)
        per_class = {
            label: precision_recall_f1(*each) | {"threshold": round(threshold, 4)}
            for label, each, threshold in zip(
                self.spec.labels, counts.tolist(), thresholds.tolist(), strict=True
            )
            if any(each)
        }
        micro = precision_recall_f1(*counts.sum(0).tolist())
        macro = fmean([each["f1"] for each in per_class.values()] or [0])
        metrics = {"f1": micro["f1"], "macro_f1": macro} | micro
        return metrics | _baselines(head.prior.cpu().double(), targets) | {"per_class": per_class}

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        lines = ["The thresholds were chosen on validation, so they flatter its scores a little."]
        if self.is_one_of_each:
            lines.append("No training row has two labels. Is data.label the right column?")
        return lines

    def plot(self, scores: dict[str, Any], folder: Path) -> None:
        ranked = sorted(scores["per_class"].items(), key=lambda each: -each[1]["support"])
        drawn = dict(ranked[:DRAWN_LABELS][::-1])
        names = [f"{short(label)} ({each['support']:,})" for label, each in drawn.items()]
        with figure(folder / "labels.png", 6, 1.2 + 0.22 * len(drawn), "".join(drawn)) as drawing:
            axes = drawing.subplots()
            axes.barh(range(len(drawn)), [each["f1"] for each in drawn.values()])
            axes.set_yticks(range(len(drawn)), names)
            axes.set(xlabel="F1", xlim=(0, 1), title="Validation, with each label's rows")
            axes.margins(y=0.01)

    def predict(
        self, encoder: Encoder, head: ThresholdHead, rows: Sequence[Row], options: Options
    ) -> list[dict[str, Any]]:
        scores = head(encoder.pool(self.pad(self.inputs(rows), encoder))).sigmoid().cpu()
        thresholds = head.thresholds.cpu() if options.threshold is None else options.threshold
        answers = []
        for row in scores:
            given = (row >= thresholds).nonzero()[:, 0].tolist()
            labels = [{"label": self.spec.labels[n], "score": row[n].item()} for n in given]
            answers.append({"labels": sorted(labels, key=lambda each: -each["score"])})
        return answers

    def describe(self, prediction: dict[str, Any]) -> str:
        shown = [f"{each['label']} ({each['score']:.2f})" for each in prediction["labels"]]
        return ", ".join(shown) or "no label"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        several = theirs.get("problem_type") == "multi_label_classification"
        return labels if several and len(labels) > 1 else None

    def exported_config(self) -> dict[str, Any]:
        return {"problem_type": "multi_label_classification"}


def choose_thresholds(scores: Tensor, targets: Tensor) -> Tensor:
    """Thresholds that raise the sum of the micro and the macro F1 on these rows.

    All labels start at the one that is best for the micro F1. Then each that has enough rows moves
    in turn. A label's own best F1 will not do: for one that is badly learned, it floods the rest.
    """
    tried = THRESHOLDS[(THRESHOLDS - 0.5).abs().argsort(stable=True)]  # a tie goes towards 0.5
    present = targets.sum(0).double()
    right = torch.stack([((scores >= each) & targets).sum(0) for each in tried], 1).double()
    # (labels, thresholds): the denominator of each F1
    weighed = torch.stack([(scores >= each).sum(0) for each in tried], 1) + present[:, None]
    shared = (right.sum(0) / weighed.sum(0)).argmax() if present.sum() >= LEAST_SUPPORT else 0
    chosen = torch.full((len(present),), int(shared))
    all_right, all_weighed = right[:, shared].sum(), weighed[:, shared].sum()
    movable = (present >= LEAST_SUPPORT).nonzero()[:, 0].tolist()
    for _, label in itertools.product(range(ROUNDS), movable):
        rights = all_right - right[label, chosen[label]] + right[label]
        weighs = all_weighed - weighed[label, chosen[label]] + weighed[label]
        own_part = right[label] / weighed[label] / present.count_nonzero()
        chosen[label] = (rights / weighs + own_part).argmax()
        all_right, all_weighed = rights[chosen[label]], weighs[chosen[label]]
    return tried[chosen]


def _baselines(shares: Tensor, targets: Tensor) -> dict[str, float]:
    """The scores of giving every row the same answer, if training's shares are known."""
    if not shares.any():
        return {}
    found = targets.sum(0) / len(targets)
    ranked, order = shares.sort(descending=True)
    sizes = torch.arange(1, len(shares) + 1)
    size = int((ranked.cumsum(0) / (sizes + ranked.sum())).argmax()) + 1  # of the best such answer
    return {
        "baseline_f1": float(2 * found[order[:size]].sum() / (size + found.sum())),
        "baseline_loss": float(F.binary_cross_entropy(shares, found.double(), reduction="sum")),
    }
