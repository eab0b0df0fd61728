"""One number for each text, or each pair of texts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from plait import (
    TEXTS,
    Batch,
    Encoder,
    Example,
    HeadKind,
    LinearHead,
    Metric,
    Number,
    Records,
    Row,
    Task,
    TaskOutput,
    tasks,
)


class ScaledHead(LinearHead):
    """Works in standard deviations, so that prices train as well as scores out of five."""

    centre: Tensor
    spread: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, "regression", 1)
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden)[:, 0].to(self.spread.dtype) * self.spread + self.centre


@tasks.register("regression")
class Regression(Task):
    """A linear head on `pooled_output`, trained on the squared error."""

    fields = {**TEXTS, "label": Number()}
    metrics = {name: Metric(higher_is_better=True) for name in ("pearson", "spearman")}
    head_kind = HeadKind.SEQUENCE

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.inputs(rows), strict=True):
            yield example | {"value": float(row.label)}

    def collate(self, examples: Sequence[Example]) -> Batch:
        values = torch.tensor([each["value"] for each in examples])
        return Batch(self.pad(examples), {"values": values}, {"error": len(values)})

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

    def forward(self, encoder: Encoder, head: ScaledHead, batch: Batch) -> TaskOutput:
        guesses, values = head(encoder.pool(batch.tokens)), batch.targets["values"]
        errors = guesses - values
        # The value is in the targets' units. The gradient is in standard deviations, or for tiny
        # targets it would vanish under Adam's eps, and for large ones overflow fp16.
        standard = (errors / head.spread).square().sum()
        loss = errors.detach().square().sum() + (standard - standard.detach())
        return TaskOutput({"error": loss}, {"targets": values, "guesses": guesses})

    def score(self, head: ScaledHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef  # slow to import

        guesses, targets = records["guesses"].double(), records["targets"].double()
        metrics: dict[str, float | None] = {"pearson": None, "spearman": None}
        if len(guesses.unique()) > 1 and len(targets.unique()) > 1:  # otherwise undefined
            standard = [(each - each.mean()) / each.std() for each in (guesses, targets)]
            metrics["pearson"] = pearson_corrcoef(*standard).item()
            metrics["spearman"] = spearman_corrcoef(guesses, targets).item()
        if head.prior.any():
            metrics["baseline_loss"] = (targets - head.centre.item()).square().mean().item()
        return metrics

    def predict(
        self, encoder: Encoder, head: ScaledHead, rows: Sequence[Row], options: Any
    ) -> list[dict[str, Any]]:
        values = head(encoder.pool(self.pad(self.inputs(rows), encoder)))
        return [{"value": value} for value in values.tolist()]

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return [] if len(labels) == 1 else None

    def exported_config(self) -> dict[str, Any]:
        return {"problem_type": "regression", "id2label": {0: "value"}, "label2id": {"value": 0}}

    def exported(self, head: ScaledHead) -> dict[str, Tensor]:
        return super().exported(head) | {
            "output.weight": head.output.weight * head.spread,
            "output.bias": head.output.bias * head.spread + head.centre,
        }

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['value']:.4g}"
