"""Sentence vectors from pairs that belong together, with the other rows as negatives.

It is the shortest use of a two-phase loss. To train a search model, use `task=embedding`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Batch,
    Encoder,
    Example,
    Metric,
    Records,
    Row,
    SecondText,
    TaskOutput,
    Text,
    Tokens,
    TwoPhaseTask,
    tasks,
)


@tasks.register("contrastive")
class Contrastive(TwoPhaseTask):
    """Pull each text towards its pair, and away from the other pairs in its step."""

    fields = {"text": Text(), "text_pair": SecondText(optional=False)}
    metrics = {"loss": Metric(higher_is_better=False), "accuracy": Metric(higher_is_better=True)}

    @dataclass
    class Config:
        temperature: float = 0.05

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        sides = [self.inputs([Row.of(row.texts[side]) for row in rows]) for side in (0, 1)]
        for one, other in zip(*sides, strict=True):
            yield {
                "ids": one["ids"],
                "others": [{"ids": other["ids"]}],
                "truncated": one["truncated"] or other["truncated"],
            }

    def collate(self, examples: Sequence[Example]) -> Batch:
        both = [*examples, *(example["others"][0] for example in examples)]
        return Batch(self.pad(both), targets={}, counts={"match": len(examples)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return nn.Identity()  # the vectors are pooled_output itself, as `plait encode` prints it

    def represent(self, encoder: Encoder, head: nn.Module, tokens: Tokens) -> Tensor:
        return encoder.pool(tokens)

    def loss(self, head: nn.Module, vectors: Tensor, batch: Batch) -> TaskOutput:
        texts, pairs = F.normalize(vectors, dim=1).chunk(2)
        logits = texts @ pairs.T / self.config.temperature  # (texts, pairs)
        own = torch.arange(len(logits), device=logits.device)
        loss = F.cross_entropy(logits, own, reduction="sum")
        return TaskOutput({"match": loss}, {"right": logits.argmax(1) == own})

    def score(self, head: nn.Module, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        return {"accuracy": records["right"].double().mean().item()}
