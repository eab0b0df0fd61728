"""How well a passage answers a query, from reading the two together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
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
    require,
    tasks,
)

from ..pipelines import _search_columns as names
from ..pipelines._search_fields import key_of
from ..pipelines.values import RerankingPipeline
from ._pooled import IDENTITY, PooledTask, is_reranker
from ._ranking import Bm25, discounted, reciprocal_rank
from ._recipes import search_recipe
from ._review import MOST_ERRORS
from ._search_review import MISSES, MISSES_COLUMNS, missed
from ._tuned_head import TunedHead


class RelevanceHead(TunedHead):
    """One logit. `prior` is the mean of training's targets."""

    top: Tensor  # training's highest label, whose target is 1

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, "reranking", 1)
        self.register_buffer("top", torch.ones(()))

    def forward(self, hidden: Tensor, calibrated: bool = True) -> Tensor:
        return super().forward(hidden, calibrated)[:, 0]

    def targets(self, labels: Tensor) -> Tensor:
        return (labels / self.top.to(labels)).clamp(0, 1)


class Candidate(NamedTuple):
    order: tuple[float, int]  # minus its score, then a hash: a tie owes nothing to the file's order
    gain: float
    row: Row


@tasks.register("reranking")
class Reranking(PooledTask):
    """A cross-encoder with one logit, scored over each query's passages."""

    pipeline = RerankingPipeline
    arranger = names.RerankingArranger()
    group_by = "query"
    metrics = {name: Metric(higher_is_better=True) for name in ("ndcg", "mrr")}
    reads_windows = False  # as wherever it is exported to
    scores_start = True
    rivals = {"bm25_": "BM25"}
    takes_head_of = ("regression",)  # which claims a published head of one logit
    exported_buffers = ("top",)

    @classmethod
    def defaults(cls, pretrained: bool) -> Defaults:
        return super().defaults(pretrained)._replace(max_length=512)

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        return search_recipe(cls.defaults(survey.pretrained), survey)

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for row, example in zip(rows, self.examples(rows), strict=True):
            yield example | {"label": float(row.label)}

    def collate(self, examples: Sequence[Example]) -> Batch:
        labels = torch.tensor([each["label"] for each in examples])
        return self.batch_of(examples, {"labels": labels}, {"relevance": len(labels)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return RelevanceHead(encoder)

    def initialise(self, head: RelevanceHead, examples: Iterable[Example], new: bool) -> None:
        labels = torch.tensor([each["label"] for each in examples]).clamp(min=0)
        require(
            labels.min() < labels.max(),
            f"All training rows are labelled as {'right' if labels[0] else 'wrong'}, so there is "
            "no usable pair of a right and a wrong passage. Add rows of the other kind.",
        )
        head.top.copy_(labels.max())
        head.prior.fill_(head.targets(labels).mean())
        if new:  # or the first steps would go on learning that most passages are wrong
            head.output.bias.data.copy_(head.prior.logit())

    def forward(self, encoder: Encoder, head: RelevanceHead, batch: Batch) -> TaskOutput:
        logits, labels = head(self.vectors(encoder, batch)), batch.targets["labels"]
        records = {"logits": logits, "labels": labels, "row": batch.targets["row"]}
        return TaskOutput({"relevance": _cross_entropy(logits, head.targets(labels))}, records)

    def score(
        self, head: RelevanceHead, records: Records, losses: dict[str, float]
    ) -> dict[str, Any]:
        scored = _with_logits(records)
        scores = _scores(_rankings(scored))
        unread = _scores(_rankings([(row, 0.0) for row, _ in scored]))
        scores |= {f"baseline_{name}": unread[name] for name in self.metrics}
        if head.prior.any():
            targets = head.targets(records["labels"])
            guesses = head.prior.cpu().logit(1e-6).expand_as(targets)
            scores["baseline_loss"] = _cross_entropy(guesses, targets).item() / len(targets)
        return scores

    def rival_scores(self, rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
        asked: dict[str, list[Row]] = defaultdict(list)
        places: dict[str, int] = {}
        for row in rows:
            asked[row.query].append(row)
            places.setdefault(row.passage, len(places))
        index, scored = Bm25(list(places)), list[tuple[Row, float]]()
        for query, own in asked.items():
            found = index.scores(query)[[places[row.passage] for row in own]]
            scored += zip(own, found.tolist(), strict=True)
        return {"bm25_": _scores(_rankings(scored))}

    def review(
        self, head: RelevanceHead, records: Records, scores: dict[str, Any]
    ) -> list[Section]:
        rankings, lines = _rankings(_with_logits(records)), []
        for first, *others in rankings:
            if not first.gain:
                rank, right = next((n, each) for n, each in enumerate(others, 2) if each.gain)
                lines.append((first.row.query, rank, right.row.passage, first.row.passage))
        lines.sort(key=lambda line: -line[1])
        note = missed(len(lines), len(rankings))
        return [Table(MISSES, note, MISSES_COLUMNS, lines[:MOST_ERRORS])]

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        if scores["ndcg"] is None:
            return [
                "No query has both a right and a worse passage, so there is nothing to rank. Add "
                "wrong passages or, to judge each pair alone, use task=classification."
            ]
        return [f"Queries that have both a right and a worse passage: {scores['queries']:,}."]

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['value']:.4g}"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return [] if len(labels) == 1 and is_reranker(theirs) else None

    def exported_config(self) -> dict[str, Any]:
        """`CrossEncoder` then gives the logit too, and not its sigmoid."""
        return {
            "id2label": {0: "value"},
            "label2id": {"value": 0},
            "sbert_ce_default_activation_function": IDENTITY,
            "sentence_transformers": {"activation_fn": IDENTITY},
        }


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets.to(logits.dtype), reduction="sum")


def _with_logits(records: Records) -> list[tuple[Row, float]]:
    return [(row, own["logits"].item()) for row, own in records.by_row()]


def _rankings(scored: Iterable[tuple[Row, float]]) -> list[list[Candidate]]:
    """Each query's passages, once each and best first, unless any order would be as good."""
    asked: dict[int, dict[int, Candidate]] = defaultdict(dict)
    for row, score in scored:
        key = key_of(row.query, row.passage)
        candidate = Candidate((-score, key), max(0.0, float(row.label)), row)
        known = asked[key_of(row.query)].setdefault(key, candidate)
        if candidate.gain > known.gain:
            asked[key_of(row.query)][key] = candidate
    rankings = [sorted(own.values(), key=lambda each: each.order) for own in asked.values()]
    return [own for own in rankings if len({each.gain for each in own}) > 1]


def _scores(rankings: Sequence[Sequence[Candidate]]) -> dict[str, Any]:
    gains = [[each.gain for each in own] for own in rankings]
    if not gains:
        return {"ndcg": None, "mrr": None, "queries": 0}
    return {
        "ndcg": fmean(discounted(own) / discounted(sorted(own, reverse=True)) for own in gains),
        "mrr": fmean(map(reciprocal_rank, gains)),
        "queries": len(gains),
    }
