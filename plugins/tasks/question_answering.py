"""Extractive question answering: the answer is a span of the context, or there is none."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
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
    Text,
    require,
    require_positive,
    tasks,
)

from ._agreement import agreement
from ._answers import Answers
from ._review import MOST_ERRORS, abstaining, likely_mistakes

QUESTION_TOKENS = 64  # at most
Offsets = list[tuple[int, int]]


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

    fields = {
        "question": Text(names=("questions", "query", "问题"), nested=True),
        "context": Text(
            names=("passage", "paragraph", "document", "text", "文章", "段落", "上下文")
        ),
        "answers": Answers(),
    }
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

    @dataclass
    class Options:
        allow_empty: bool | None = field(
            default=None, metadata={"help": "true or false: whether no answer may be the answer"}
        )

    @classmethod
    def defaults(cls, pretrained: bool) -> Defaults:
        return super().defaults(pretrained)._replace(max_length=384)

    def _contexts(self, rows: Sequence[Row]) -> list[tuple[list[int], Offsets]]:
        distinct = list(dict.fromkeys(row.context for row in rows))
        encoded = dict(zip(distinct, self.tokenizer.encode_with_offsets(distinct), strict=True))
        return [encoded[row.context] for row in rows]

    def _windows(self, question: list[int], context: list[int]) -> Iterator[Example]:
        """`first` is the column of a window's context, and `skipped` the tokens before that."""
        marks = self.tokenizer.pair_marks
        asked = question[: min(QUESTION_TOKENS, (self.spec.max_length - marks) // 2)]
        room = self.spec.max_length - marks - len(asked)
        overlap = min(self.config.overlap, room // 2)
        for skipped in range(0, max(1, len(context) - overlap), room - overlap):
            framed = self.tokenizer.frame(asked, context[skipped : skipped + room])
            place = {"first": len(asked) + marks - 1, "skipped": skipped}
            yield framed | place | {"truncated": len(asked) < len(question)}

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        questions = self.tokenizer.encode([row.question for row in rows])
        for row, question, (ids, offsets) in zip(
            rows, questions, self._contexts(rows), strict=True
        ):
            tokens = _tokens_of(row.answers, offsets)
            windows = list(self._windows(question, ids))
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
        columns = [[0, *range(each["first"], len(each["ids"]) - 1)] for each in examples]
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
        """Each window's likeliest span, by the context's own tokens, and its score for none."""
        longest = min(self.config.max_answer_tokens, scores.shape[1])
        starts, ends = scores[:, 1:].unbind(2)
        ends = F.pad(ends, (0, longest - 1), value=-torch.inf).unfold(1, longest, 1)
        best, place = (starts[..., None] + ends).flatten(1).max(1)  # over (start, length - 1)
        first = place // longest + batch.targets["skipped"]
        spans = {"first": first, "last": first + place % longest, "score": best}
        return spans | {"none": scores[:, 0].sum(1)}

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
            contexts = self._contexts([row for row, _ in chunk])
            for (row, windows), (_, offsets) in zip(chunk, contexts, strict=True):
                given = _answer(row.context, offsets, windows, bool(head.abstains))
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

    def predict(
        self, encoder: Encoder, head: SpanHead, rows: Sequence[Row], options: Options
    ) -> list[dict[str, Any]]:
        contexts = self._contexts(rows)
        questions = self.tokenizer.encode([row.question for row in rows])
        windows = [
            list(self._windows(n, ids)) for n, (ids, _) in zip(questions, contexts, strict=True)
        ]
        examples = [each | {"span": [0, 0], "row": 0} for own in windows for each in own]
        found = []
        for start in range(0, len(examples), len(rows)):
            batch = self.collate(examples[start : start + len(rows)]).to(head.prior.device)
            found.append(self._best_spans(self._log_probabilities(encoder, head, batch), batch))
        sizes = list(map(len, windows))
        spans = {
            key: torch.cat([each[key] for each in found]).cpu().split(sizes) for key in found[0]
        }
        abstains = bool(head.abstains) if options.allow_empty is None else options.allow_empty
        return [
            _answer(row.context, offsets, {key: spans[key][number] for key in spans}, abstains)
            for number, (row, (_, offsets)) in enumerate(zip(rows, contexts, strict=True))
        ]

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


def _answer(
    context: str, offsets: Offsets, windows: dict[str, Tensor], abstains: bool
) -> dict[str, Any]:
    """The best span of any window, unless every window finds no answer likelier than that."""
    spans = zip(*(windows[key].tolist() for key in ("score", "first", "last")), strict=True)
    score, first, last = max(spans)
    none = windows["none"].min().item()
    if not math.isfinite(score) or (abstains and none > score):
        return {"answer": "", "start": 0, "end": 0, "score": math.exp(none)}
    text = context[offsets[first][0] : offsets[last][1]]
    start = offsets[first][0] + len(text) - len(text.lstrip())  # a token may include its space
    answer = text.strip()
    return {"answer": answer, "start": start, "end": start + len(answer), "score": math.exp(score)}
