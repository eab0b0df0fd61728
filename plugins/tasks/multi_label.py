"""Any number of labels for each text, or each pair of texts."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import (
    Batch,
    Defaults,
    Encoder,
    Example,
    Fields,
    Metric,
    Records,
    Row,
    Section,
    Survey,
    TaskOutput,
    TaskSpec,
    figure,
    require,
    short,
    tasks,
)

from ..pipelines.classification import MultiLabelPipeline
from . import _linear
from ._calibration import TEMPERATURES, best_temperature, calibration_error
from ._labelling import precision_recall_f1
from ._pooled import PooledTask
from ._recipes import recipe_for
from ._review import abstaining, confused_pairs, label_table, likely_mistakes, text_of, worst_rows
from ._thresholds import choose_thresholds
from ._tuned_head import TunedHead

MOST_LABELS = 10_000  # scoring holds a probability for each label of each held-out row
DRAWN_LABELS = 30


class ThresholdHead(TunedHead):
    """Its `prior` is the share of training's rows that have each label."""

    thresholds: Tensor  # the probability from which each label is given

    def __init__(self, encoder: Encoder, labels: int) -> None:
        # To an encoder, this is the head of a classifier.
        super().__init__(encoder, "classification", labels)
        self.register_buffer("thresholds", torch.full((labels,), 0.5))


@tasks.register("multi_label")
class MultiLabel(PooledTask):
    """A yes or a no for each label, from `pooled_output`, at thresholds chosen on validation."""

    pipeline = MultiLabelPipeline
    metrics = {
        name: Metric(higher_is_better=True) for name in ("f1", "macro_f1", "precision", "recall")
    }
    scoring_options = ("separator",)
    exported_buffers = ("thresholds",)

    @dataclass
    class Config:
        separator: str | None = None  # any of these characters separates the labels in a cell

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        return recipe_for(cls.defaults(survey.pretrained), survey, len(survey.label_counts))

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
        for row, example in zip(rows, self.examples(rows), strict=True):
            yield example | {"labels": [self.numbers[label] for label in row.label]}

    def _flags(self, rows: Sequence[list[int]]) -> NDArray[np.bool_]:
        present = np.zeros((len(rows), len(self.numbers)), dtype=bool)
        for flags, labels in zip(present, rows, strict=True):
            flags[labels] = True
        return present

    def collate(self, examples: Sequence[Example]) -> Batch:
        targets = {"present": torch.from_numpy(self._flags([n["labels"] for n in examples]))}
        return self.batch_of(examples, targets, {"label": len(examples)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return ThresholdHead(encoder, len(self.numbers))

    def initialise(self, head: ThresholdHead, examples: Iterable[Example], new: bool) -> None:
        rows, by_text = [], defaultdict(set)
        for each in examples:
            rows.append(each["labels"])
            if not (each["truncated"] or each.get("windows")):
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

    def warm_start(
        self, encoder: Encoder, head: ThresholdHead, batches: Iterable[Batch], known: Sequence[str]
    ) -> None:
        self.solve(encoder, head, batches, known, "present", _loss)

    def forward(self, encoder: Encoder, head: ThresholdHead, batch: Batch) -> TaskOutput:
        logits, present = self.logits(encoder, head, batch), batch.targets["present"]
        records = {"targets": present, "logits": logits, "row": batch.targets["row"]}
        return TaskOutput({"label": _loss(logits, present)}, records)

    def tune(self, head: ThresholdHead, records: Records) -> None:
        logits, targets = records["logits"], records["targets"]
        losses = torch.stack([_loss(logits / each, targets) for each in TEMPERATURES])
        head.temperature.copy_(best_temperature(losses))
        head.thresholds.copy_(choose_thresholds(_chances(head, records), targets))

    def _label_metrics(self, guesses: Tensor, targets: Tensor) -> dict[str, Any]:
        counts = torch.stack([(guesses & targets).sum(0), guesses.sum(0), targets.sum(0)], 1)
        per_class = {
            label: precision_recall_f1(*each)
            for label, each in zip(self.spec.labels, counts.tolist(), strict=True)
            if any(each)
        }
        micro = precision_recall_f1(*counts.sum(0).tolist())
        macro = fmean([each["f1"] for each in per_class.values()] or [0])
        return {"f1": micro["f1"], "macro_f1": macro} | micro | {"per_class": per_class}

    def score(
        self, head: ThresholdHead, records: Records, losses: dict[str, float]
    ) -> dict[str, Any]:
        targets, thresholds, chances = (
            records["targets"],
            head.thresholds.cpu(),
            _chances(head, records),
        )
        guesses = chances >= thresholds
        metrics = self._label_metrics(guesses, targets)
        for label, each in metrics["per_class"].items():
            each["threshold"] = round(thresholds[self.numbers[label]].item(), 4)
        if len(losses) == 1:  # that of the probabilities that a user gets
            logits = records["logits"].double() / head.temperature.item()
            metrics["loss"] = _loss(logits, targets).item() / len(targets)
        # Of the labels that are given. The many that are plainly absent would hide any error.
        metrics["calibration_error"] = calibration_error(chances[guesses], targets[guesses])
        return metrics | _baselines(head.prior.cpu().double(), targets)

    def linear_scores(
        self, train: Sequence[Row], held_out: Sequence[Iterable[Row]]
    ) -> list[dict[str, float]]:
        def flags(rows: Sequence[Row]) -> NDArray[np.bool_]:
            return self._flags([[self.numbers[label] for label in row.label] for row in rows])

        if len(self.numbers) > _linear.MOST_OUTPUTS:
            return []
        train, tfidf = (
            _linear.affordable(train, len(self.numbers)),
            _linear.Tfidf(len(self.numbers)),
        )
        present = flags(train)
        margins_of = _linear.one_against_rest(tfidf(train, learn=True), present)
        scores = []
        for rows in held_out:
            margins, targets = _linear.answers(rows, lambda n: margins_of(tfidf(n)), flags)
            # One threshold, at which rows get as many labels as training's have.
            guesses = margins >= np.quantile(margins, 1 - present.mean())
            scores.append(self._label_metrics(*map(torch.from_numpy, (guesses, targets))))
        return [each | {"rows": len(train)} for each in scores]

    def review(
        self, head: ThresholdHead, records: Records, scores: dict[str, Any]
    ) -> list[Section]:
        targets, chances, labels = records["targets"], _chances(head, records), self.spec.labels
        guesses = chances >= head.thresholds.cpu()
        extra, missed = guesses & ~targets, targets & ~guesses
        pairs = Counter(
            (labels[true], labels[guess])
            for row, true in missed.nonzero().tolist()
            for guess in extra[row].nonzero()[:, 0].tolist()
        )
        surest, which = (chances * extra).max(1)

        def cells(row: Row, place: int) -> tuple[Any, ...]:
            return text_of(row), ", ".join(row.label), labels[which[place]], surest[place].item()

        errors = worst_rows(records, surest, cells)
        columns = "text", "labelled", "wrongly given", "score"
        return [
            label_table(scores["per_class"]),
            confused_pairs(pairs),
            likely_mistakes(columns, errors, int(extra.any(1).sum())),
            *abstaining(chances[guesses], targets[guesses], "the labels given"),
        ]

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        lines = [
            "Thresholds and calibration were chosen on validation, which flatters it a little."
        ]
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
            title = "Validation, with each label's rows"
            if len(ranked) > len(drawn):
                title += f"\nThe {len(drawn)} commonest of {len(ranked):,}: see report.html"
            axes.set(xlabel="F1", xlim=(0, 1), title=title)
            axes.margins(y=0.01)

    def describe(self, prediction: dict[str, Any]) -> str:
        shown = [f"{each['label']} ({each['score']:.2f})" for each in prediction["labels"]]
        return ", ".join(shown) or "no label"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        several = theirs.get("problem_type") == "multi_label_classification"
        return labels if several and len(labels) > 1 else None

    def exported_config(self) -> dict[str, Any]:
        return {"problem_type": "multi_label_classification"}


def _loss(logits: Tensor, present: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, present.to(logits.dtype), reduction="sum")


def _chances(head: ThresholdHead, records: Records) -> Tensor:
    return (records["logits"] / head.temperature.cpu()).sigmoid()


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
