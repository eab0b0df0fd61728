"""One number for each text, or each pair of texts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from plait import (
    Batch,
    Defaults,
    Encoder,
    Example,
    Metric,
    Records,
    Row,
    Section,
    Survey,
    Table,
    TaskOutput,
    tasks,
)

from ..pipelines.values import RegressionPipeline
from . import _linear
from ._correlations import correlations
from ._documents import mean_of_windows
from ._pooled import PooledTask, is_reranker
from ._recipes import recipe_for
from ._review import MISTAKES_NOTE, text_of, worst_rows
from ._tuned_head import TunedHead

NOISE = 10.0  # that the solver expects of a target: as large as its prior, for a cautious start


class ScaledHead(TunedHead):
    """Works in standard deviations, so that prices train as well as scores out of five."""

    centre: Tensor
    spread: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, "regression", 1)
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, hidden: Tensor, calibrated: bool = True) -> Tensor:
        return super().forward(hidden)[:, 0].to(self.spread.dtype) * self.spread + self.centre


@tasks.register("regression")
class Regression(PooledTask):
    """A linear head on `pooled_output`, trained on the squared error."""

    pipeline = RegressionPipeline
    metrics = {name: Metric(higher_is_better=True) for name in ("pearson", "spearman")}
    takes_head_of = ("reranking",)

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        return recipe_for(cls.defaults(survey.pretrained), survey, choices=2)

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.examples(rows), strict=True):
            yield example | {"value": float(row.label)}

    def collate(self, examples: Sequence[Example]) -> Batch:
        values = torch.tensor([each["value"] for each in examples])
        return self.batch_of(examples, {"values": values}, {"error": len(values)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return ScaledHead(encoder)

    def initialise(self, head: ScaledHead, examples: Iterable[Example], new: bool) -> None:
        values = torch.tensor([each["value"] for each in examples], dtype=torch.float64)
        centre, spread = values.mean().item(), values.std(correction=0).item() or 1.0
        if not new and not head.prior.any():  # a published head gives raw values: keep them
            head.output.weight.data.div_(spread)
            head.output.bias.data.sub_(centre).div_(spread)
        head.prior.fill_(len(values))
        head.centre.fill_(centre)
        head.spread.fill_(spread)

    def warm_start(
        self, encoder: Encoder, head: ScaledHead, batches: Iterable[Batch], known: Sequence[str]
    ) -> None:
        centre, spread = head.centre.item(), head.spread.item()

        def loss(outputs: Tensor, values: Tensor) -> Tensor:
            return (outputs[:, 0] - (values - centre) / spread).square().sum() / (2 * NOISE)

        self.solve(encoder, head, batches, known, "values", loss)

    def _values(self, encoder: Encoder, head: ScaledHead, batch: Batch) -> Tensor:
        values = head(self.vectors(encoder, batch))
        return mean_of_windows(values[:, None], batch.targets["grid"])[:, 0]

    def forward(self, encoder: Encoder, head: ScaledHead, batch: Batch) -> TaskOutput:
        guesses, values = self._values(encoder, head, batch), batch.targets["values"]
        errors = guesses - values
        # The value is in the targets' units. The gradient is in standard deviations, or for tiny
        # targets it would vanish under Adam's eps, and for large ones overflow fp16.
        standard = (errors / head.spread).square().sum()
        loss = errors.detach().square().sum() + (standard - standard.detach())
        records = {"targets": values, "guesses": guesses, "row": batch.targets["row"]}
        return TaskOutput({"error": loss}, records)

    def score(self, head: ScaledHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        targets = records["targets"].double()
        metrics = correlations(records["guesses"].double(), targets)
        if head.prior.any():
            metrics["baseline_loss"] = (targets - head.centre.item()).square().mean().item()
        return metrics

    def linear_scores(
        self, train: Sequence[Row], held_out: Sequence[Iterable[Row]]
    ) -> list[dict[str, Any]]:
        from sklearn.linear_model import Ridge

        def values(rows: Sequence[Row]) -> list[float]:
            return [float(row.label) for row in rows]

        tfidf = _linear.Tfidf(1)
        model = _linear.fitted(Ridge(max_iter=100), tfidf(train, learn=True), values(train))
        found = (
            _linear.answers(n, lambda rows: model.predict(tfidf(rows)), values) for n in held_out
        )
        return [correlations(*map(torch.from_numpy, n)) | {"rows": len(train)} for n in found]

    def review(self, head: ScaledHead, records: Records, scores: dict[str, Any]) -> list[Section]:
        guesses = records["guesses"]
        rows = worst_rows(
            records,
            (guesses - records["targets"]).abs(),
            lambda row, place: (text_of(row), float(row.label), guesses[place].item()),
        )
        return [Table("Largest errors", MISTAKES_NOTE, ("text", "labelled", "predicted"), rows)]

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return [] if len(labels) == 1 and not is_reranker(theirs) else None

    def exported_config(self) -> dict[str, Any]:
        return {"problem_type": "regression", "id2label": {0: "value"}, "label2id": {"value": 0}}

    def exported(self, head: ScaledHead) -> dict[str, Tensor]:
        tensors = super().exported(head)
        return tensors | {
            "output.weight": tensors["output.weight"] * head.spread,
            "output.bias": tensors["output.bias"] * head.spread + head.centre,
        }

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['value']:.4g}"
