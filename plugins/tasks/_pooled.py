"""What the tasks share that give one answer for a text or a pair, from `pooled_output`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from plait import Batch, Encoder, Example, HeadKind, Row, Task, windows_of

from ..pipelines._documents import whole_rows
from ._documents import (
    grid_of,
    mean_of_windows,
    soft_maximum_of_windows,
    window_vectors,
)
from ._tuned_head import Loss, TunedHead, untuned

IDENTITY = "torch.nn.modules.linear.Identity"


def is_reranker(theirs: dict[str, Any]) -> bool:
    """Whether a config.json asks `CrossEncoder` for the bare logit, as those for search do."""
    newer = (theirs.get("sentence_transformers") or {}).get("activation_fn")
    return str(newer or theirs.get("sbert_ce_default_activation_function")).endswith(".Identity")


class PooledTask(Task):
    """A batch's `tokens` have a row for each window, and `targets["grid"]` says whose it is."""

    head_kind = HeadKind.SEQUENCE
    reads_windows = True

    def examples(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, whole_rows(self.spec, rows), strict=True):
            yield example | {"row": row.number}

    def batch_of(
        self, examples: Sequence[Example], targets: dict[str, Tensor], counts: dict[str, float]
    ) -> Batch:
        windows = list(map(windows_of, examples))
        tokens = self.pad([each for own in windows for each in own])
        rows = torch.tensor([each.get("row", -1) for each in examples])
        return Batch(
            tokens, targets | {"grid": grid_of(list(map(len, windows))), "row": rows}, counts
        )

    def vectors(self, encoder: Encoder, batch: Batch) -> Tensor:
        """(windows, hidden)"""
        return window_vectors(encoder, batch.tokens, len(batch.targets["grid"]))

    def logits(self, encoder: Encoder, head: TunedHead, batch: Batch) -> Tensor:
        """(rows, labels), not yet calibrated."""
        return self.logits_from(self.vectors(encoder, batch), head, batch)

    def logits_from(self, vectors: Tensor, head: TunedHead, batch: Batch) -> Tensor:
        logits = head(vectors, calibrated=False).to(head.prior.dtype)
        return soft_maximum_of_windows(logits, batch.targets["grid"])

    def solve(
        self,
        encoder: Encoder,
        head: TunedHead,
        batches: Iterable[Batch],
        known: Sequence[str],
        target: str,
        loss: Loss,
    ) -> None:
        features, targets = [], []
        for batch in batches:
            windows = head.features(self.vectors(encoder, batch))
            features.append(mean_of_windows(windows, batch.targets["grid"]))
            targets.append(batch.targets[target])
        flags = [label in known for label in self.spec.labels] or [False]
        head.solve(torch.cat(features), torch.cat(targets), loss, flags)

    def migrate(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return untuned(tensors)

    def exported(self, head: Any) -> dict[str, Tensor]:
        return dict(head.folded())
