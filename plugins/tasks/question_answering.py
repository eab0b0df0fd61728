"""Extractive question answering: the answer is a span of the context, or there is none."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from plait import (
    Batch,
    Defaults,
    Direction,
    Encoder,
    Example,
    HeadKind,
    LinearHead,
    Metric,
    Records,
    Row,
    Section,
    Task,
    TaskOutput,
    require,
    require_positive,
    tasks,
)

from ..pipelines.question_answering import (
    AnswerPipeline,
    Offsets,
    Span,
    answer_in,
    best_span,
    candidates_of,
    contexts_of,
    windows_for,
)
from ._agreement import agreement
from ._review import MOST_ERRORS, abstaining, likely_mistakes


class Answered(NamedTuple):
    question: str
    truths: list[str]
    answer: str
    score: float
    f1: float
    exact: float


class SpanHead(LinearHead):
    abstains: Tensor  # 1 if training had questions with no answer

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, "question_answering", 2)
        self.register_buffer("abstains", torch.zeros(()))


@tasks.register("question_answering")
class QuestionAnswering(Task):
    """Scores each token of the context as a start and as an end. [CLS] stands for "not here"."""

    pipeline = AnswerPipeline
    group_by = "context"
    metrics = {
        name: Metric(higher_is_better=True)
        for name in ("f1", "exact_match", "has_answer_f1", "no_answer_accuracy")
    }
    head_kind = HeadKind.SPAN
    directions = (Direction.BIDIRECTIONAL,)
    training_options = ("max_answer_tokens",)
    exported_buffers = ("abstains",)

    @dataclass
    class Config:
        overlap: int = 128  # tokens that two windows share, up to half of one
        max_answer_tokens: int = 30

        def __post_init__(self) -> None:
            require(self.overlap >= 0, f"task.overlap={self.overlap} cannot be negative.")
            require_positive("task.", self, "max_answer_tokens")

    @classmethod
    def defaults(cls, pretrained: bool) -> Defaults:
        return super().defaults(pretrained)._replace(max_length=384)

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        questions = self.tokenizer.encode([row.question for row in rows])
        for row, question, (ids, offsets) in zip(
            rows, questions, contexts_of(self.tokenizer, rows), strict=True
        ):
            tokens = _tokens_of(row.answers, offsets)
            windows = list(windows_for(self.spec, self.config.overlap, question, ids))
            for window in windows:
                size = len(window["ids"]) - window["first"] - 1
                span = [token - window["skipped"] + 1 for token in tokens]
                window["span"] = span if span and span[0] >= 1 and span[1] <= size else [0, 0]
                window |= {"row": row.number, "has_answer": bool(row.answers)}
            if row.answers and not any(window["span"][0] for window in windows):
                windows[0]["truncated"] = True  # no window holds the whole answer
            yield from windows

    def collate(self, examples: Sequence[Example]) -> Batch:
        """A window's candidates are [CLS] and then its context. `places` puts them in a grid."""
        tokens = self.pad(examples)
        columns = list(map(candidates_of, examples))
        targets = {
            "positions": tokens.positions(columns),
            "places": tokens.positions(range(len(each)) for each in columns),
            "candidates": torch.tensor(list(map(len, columns))),
            **{key: torch.tensor([n[key] for n in examples]) for key in ("span", "skipped", "row")},
        }
        return Batch(tokens, targets, {"span": len(examples)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return SpanHead(encoder)

    def initialise(self, head: SpanHead, examples: Iterable[Example], new: bool) -> None:
        kinds = {each["has_answer"] for each in examples}
        require(True in kinds, "No training question has an answer. Check data.answers.")
        head.abstains.fill_(False in kinds)

    def _log_probabilities(self, encoder: Encoder, head: SpanHead, batch: Batch) -> Tensor:
        """(windows, candidates, 2): that the answer starts at each, and that it ends there."""
        logits = head(encoder.pick(batch.tokens, batch.targets["positions"])).to(head.prior.dtype)
        grid: Tensor = logits.new_full((batch.tokens.ids.numel(), 2), -torch.inf)
        grid = grid.index_copy(0, batch.targets["places"], logits)
        return grid.view(*batch.tokens.ids.shape, 2).log_softmax(1)

    def _best_spans(self, scores: Tensor, batch: Batch) -> dict[str, Tensor]:
        places = zip(
            *(batch.targets[key].tolist() for key in ("candidates", "skipped")), strict=True
        )
        spans = [
            best_span(own[:count], skipped, self.config.max_answer_tokens)
            for own, (count, skipped) in zip(scores.detach().cpu().numpy(), places, strict=True)
        ]
        return dict(zip(Span._fields, map(torch.tensor, zip(*spans, strict=True)), strict=True))

    def forward(self, encoder: Encoder, head: SpanHead, batch: Batch) -> TaskOutput:
        scores = self._log_probabilities(encoder, head, batch)
        losses = {"span": -scores.gather(1, batch.targets["span"][:, None]).sum() / 2}
        if head.training:
            return TaskOutput(losses)
        kept = {key: batch.targets[key] for key in ("row", "candidates")}
        return TaskOutput(losses, self._best_spans(scores, batch) | kept)

    def _answered(self, head: SpanHead, records: Records) -> Iterator[Answered]:
        by_row = records.by_row()
        while chunk := list(itertools.islice(by_row, 1000)):
            contexts = contexts_of(self.tokenizer, [row for row, _ in chunk])
            for (row, windows), (_, offsets) in zip(chunk, contexts, strict=True):
                spans = list(map(Span, *(windows[key].tolist() for key in Span._fields)))
                given = answer_in(row.context, offsets, spans, bool(head.abstains))
                truths = [each["text"] for each in row.answers]
                scores = agreement(given["answer"], truths, row.question)
                yield Answered(row.question, truths, given["answer"], given["score"], *scores)

    def score(self, head: SpanHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        answered = list(self._answered(head, records))
        answerable = [(each.f1, each.exact) for each in answered if each.truths]
        others = [(each.f1, each.exact) for each in answered if not each.truths]
        f1, exact = map(fmean, zip(*answerable, *others, strict=True))
        metrics: dict[str, float | None] = {"f1": f1, "exact_match": exact}
        if others or head.abstains:
            metrics["has_answer_f1"] = fmean(n for n, _ in answerable) if answerable else None
            metrics["no_answer_accuracy"] = fmean(n for n, _ in others) if others else None
            never = len(others) / (len(others) + len(answerable))  # the score for never answering
            metrics |= {"baseline_f1": never, "baseline_exact_match": never}
        return metrics | {"baseline_loss": records["candidates"].double().log().mean().item()}

    def review(self, head: SpanHead, records: Records, scores: dict[str, Any]) -> list[Section]:
        answered = list(self._answered(head, records))
        wrong = sorted((each for each in answered if not each.f1), key=lambda each: -each.score)
        rows = [(n.question, "\n".join(n.truths), n.answer, n.score) for n in wrong[:MOST_ERRORS]]
        confidence, right = torch.tensor([(each.score, each.exact) for each in answered]).unbind(1)
        return [
            likely_mistakes(("question", "labelled", "predicted", "score"), rows, len(wrong)),
            *abstaining(confidence, right.bool(), "the questions"),
        ]

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        if scores.get("has_answer_f1") == 0 and scores.get("no_answer_accuracy") == 1:
            return ["It has learned only to give no answer. Try a larger encoder, or more rows."]
        return []

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['answer'] or 'no answer'} ({prediction['score']:.2f})"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return []


def _tokens_of(answers: list[dict[str, Any]], offsets: Offsets) -> list[int]:
    """The first and the last token of the first answer that the context holds."""
    for answer in answers:
        if (start := answer["start"]) is not None:
            end = start + len(answer["text"])
            inside = [n for n, (left, right) in enumerate(offsets) if left < end and right > start]
            if inside:
                return [inside[0], inside[-1]]
    return []
