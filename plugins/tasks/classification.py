"""One label for each text, or each pair of texts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Batch,
    Defaults,
    Encoder,
    Example,
    Fields,
    Label,
    Metric,
    Records,
    Row,
    Section,
    Survey,
    TaskOutput,
    TaskSpec,
    require,
    require_choice,
    require_share,
    short,
    tasks,
)

from ..pipelines.classification import ClassificationPipeline
from . import _linear
from ._adversary import takes_shift, worst_vectors
from ._calibration import calibration_error, probabilities, softmax_records, softmax_temperature
from ._documents import rows_of_windows
from ._labelling import class_metrics, draw_confusion
from ._pooled import PooledTask
from ._recipes import MANY_CHOICES, recipe_for
from ._review import abstaining, confused_pairs, label_table, likely_mistakes, text_of, worst_rows
from ._tuned_head import TunedHead

IMBALANCE = 3  # the commonest label's rows, for each of the rarest's
LABEL_SMOOTHING, ADVERSARIAL = 0.1, 0.12
NARROW = 256  # units, below which an encoder is both slow to learn and quick to run
SHORT_TEXT = 2000  # characters
NEGATIVE = re.compile(
    r"(0|-1|no|false|bad|ham|neg(ative)?)$|(not|non|no)[-_ ]|[差负否不非]|消极", re.I
)


@tasks.register("classification")
class Classification(PooledTask):
    """A linear head on `pooled_output`."""

    pipeline = ClassificationPipeline
    metrics = {
        name: Metric(higher_is_better=True) for name in ("accuracy", "f1", "macro_f1", "mcc")
    }
    training_options = ("class_weights", "positive_label", "label_smoothing", "adversarial")
    scoring_options = ("positive_label",)

    @dataclass
    class Config:
        class_weights: Any = None  # "balanced", or a weight for each label by name
        positive_label: str | None = None  # whose F1 is reported when there are two labels
        combinations: bool = False  # a label like "a|b" is meant as a class of its own
        label_smoothing: float | None = None  # the share of a target that all labels have alike
        adversarial: float | None = None  # how far the embeddings move, as a share of their length

        def __post_init__(self) -> None:
            require_share("task.", self, "label_smoothing", "adversarial")

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        counts = list(survey.label_counts.values())
        recipe = recipe_for(cls.defaults(survey.pretrained), survey, len(counts))
        # Accuracy would choose a model that ignores the rare labels.
        if max(counts) >= IMBALANCE * min(counts) and "macro_f1" in cls.metrics:
            recipe = recipe._replace(monitor="macro_f1")
        if survey.pretrained and survey.texts > 1:  # BERT's own pooler was trained to judge pairs
            recipe = recipe._replace(repools=False)
        options = {"label_smoothing": LABEL_SMOOTHING, "adversarial": 0.0}
        # Each of many labels has few rows, which are soon learned by heart.
        is_plain = (
            len(counts) >= MANY_CHOICES and survey.texts == 1 and survey.longest <= SHORT_TEXT
        )
        is_able = survey.pretrained and not survey.frozen and takes_shift(survey.encoder)
        if is_plain and is_able and survey.options.get("adversarial", 0) != 0:
            # Each step has two passes, and the second does what dropout would.
            epochs = 3 if survey.width < NARROW else 2
            recipe = recipe._replace(
                epochs=epochs, least_steps=50 * epochs, most_epochs=7, dropout=0.0
            )
            options["adversarial"] = ADVERSARIAL
        return recipe._replace(options=options)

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
        for row, example in zip(rows, self.examples(rows), strict=True):
            yield example | {"label": self.numbers[row.label]}

    def draw(self, example: Example, generator: Any, training: bool, progress: float) -> Example:
        # Held-out loss is never weighted, so that it compares across runs.
        return example | {"weight": float(self.weights[example["label"]]) if training else 1.0}

    def collate(self, examples: Sequence[Example]) -> Batch:
        labels = torch.tensor([each["label"] for each in examples])
        weights = torch.tensor([each["weight"] for each in examples])
        counts = {"label": weights.sum().item()}
        return self.batch_of(examples, {"labels": labels, "weights": weights}, counts)

    def build_head(self, encoder: Encoder) -> nn.Module:
        require(
            not self.config.adversarial or takes_shift(type(encoder)),
            f"task.adversarial cannot reach the embeddings of {encoder.name}. Set it to 0.",
        )
        return TunedHead(encoder, "classification", len(self.numbers))

    def initialise(self, head: TunedHead, examples: Iterable[Example], new: bool) -> None:
        head.count([each["label"] for each in examples])
        if self.config.class_weights == "balanced":
            self.weights = head.prior.mean().cpu() / head.prior.clamp(min=1).cpu()

    def warm_start(
        self, encoder: Encoder, head: TunedHead, batches: Iterable[Batch], known: Sequence[str]
    ) -> None:
        self.solve(
            encoder, head, batches, known, "labels", partial(F.cross_entropy, reduction="sum")
        )

    def forward(self, encoder: Encoder, head: TunedHead, batch: Batch) -> TaskOutput:
        labels, share = batch.targets["labels"], self.config.adversarial

        def losses_of(vectors: Tensor) -> Tensor:
            logits = self.logits_from(vectors, head, batch)
            losses = F.cross_entropy(logits, labels, reduction="none")
            return losses[rows_of_windows(batch.targets["grid"], len(vectors))]

        if share and head.training and torch.is_grad_enabled():
            vectors = worst_vectors(encoder, batch.tokens, share, losses_of)
        else:
            vectors = self.vectors(encoder, batch)
        logits = self.logits_from(vectors, head, batch)
        smoothing = (self.config.label_smoothing or 0.0) if head.training else 0.0
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        summed = {"label": (losses * batch.targets["weights"]).sum()}
        if head.training:
            return TaskOutput(summed)
        records = {"targets": labels, "row": batch.targets["row"]}
        return TaskOutput(summed, records | softmax_records(logits, labels))

    def tune(self, head: TunedHead, records: Records) -> None:
        head.temperature.copy_(softmax_temperature(records))

    def _label_metrics(self, guesses: Tensor, targets: Tensor) -> dict[str, Any]:
        metrics = class_metrics(guesses, targets, self.spec.labels)
        each = {label: figures["f1"] for label, figures in metrics["per_class"].items()}
        f1: dict[str, Any] = dict.fromkeys(("f1", "macro_f1"), fmean(each.values()))
        if len(self.numbers) == 2:
            f1 |= {"f1": each.get(self.positive, 0.0), "positive_label": self.positive}
        return {"accuracy": metrics["accuracy"]} | f1 | metrics

    def score(self, head: TunedHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        guesses, targets = records["guesses"], records["targets"]
        confidence, of_targets = probabilities(records, head.temperature)
        metrics = self._label_metrics(guesses, targets) | head.baseline(targets)
        if head.prior.any():
            commonest = torch.full_like(targets, int(head.prior.argmax()))
            metrics["baseline_macro_f1"] = self._label_metrics(commonest, targets)["macro_f1"]
        if len(losses) == 1:  # that of the probabilities that a user gets
            metrics["loss"] = -of_targets.mean().item()
        return metrics | {"calibration_error": calibration_error(confidence, guesses == targets)}

    def linear_scores(
        self, train: Sequence[Row], held_out: Sequence[Iterable[Row]]
    ) -> list[dict[str, float]]:
        def numbered(rows: Sequence[Row]) -> list[int]:
            return [self.numbers[row.label] for row in rows]

        train, tfidf = (
            _linear.affordable(train, len(self.numbers)),
            _linear.Tfidf(len(self.numbers)),
        )
        if not 1 < len(set(numbered(train))) <= len(self.numbers) <= _linear.MOST_OUTPUTS:
            return []
        model = _linear.fitted(_linear.support_vectors(), tfidf(train, learn=True), numbered(train))
        found = (
            _linear.answers(n, lambda rows: model.predict(tfidf(rows)), numbered) for n in held_out
        )
        scores = (self._label_metrics(*map(torch.from_numpy, each)) for each in found)
        return [each | {"rows": len(train)} for each in scores]

    def review(self, head: TunedHead, records: Records, scores: dict[str, Any]) -> list[Section]:
        confidence, _ = probabilities(records, head.temperature)
        wrong, labels = records["guesses"] != records["targets"], self.spec.labels
        pairs = torch.stack([records["targets"], records["guesses"]], 1)[wrong].tolist()

        def cells(row: Row, place: int) -> tuple[Any, ...]:
            guess = labels[records["guesses"][place]]
            return text_of(row), row.label, guess, confidence[place].item()

        errors = worst_rows(records, confidence * wrong, cells)
        return [
            label_table(scores["per_class"]),
            confused_pairs(Counter((labels[true], labels[guess]) for true, guess in pairs)),
            likely_mistakes(("text", "labelled", "predicted", "score"), errors, len(pairs)),
            *abstaining(confidence, ~wrong),
        ]

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        lines = [
            "Probabilities are calibrated on validation, which flatters its calibration_error."
        ]
        if len(self.numbers) == 2:
            lines.insert(0, f"f1 is that of the label {short(self.positive)}")
        missed = [
            short(label)
            for label, n in scores["per_class"].items()
            if n["support"] > 1 and not n["recall"]
        ]
        if missed:
            others = f" and {len(missed) - 3:,} more" if missed[3:] else ""
            lines.append(f"It gets no row of {', '.join(missed[:3])}{others} right.")
        return lines

    def plot(self, scores: dict[str, Any], folder: Path) -> None:
        draw_confusion(folder / "confusion.png", **scores["confusion"])

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['label']} ({prediction['score']:.2f})"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        single = theirs.get("problem_type") in (None, "single_label_classification")
        return labels if single and len(labels) > 1 else None
