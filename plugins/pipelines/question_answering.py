"""From a question and its context to windows, and from their logits to a span of the context."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import (
    Example,
    Network,
    Pipeline,
    Row,
    TaskSpec,
    Text,
    Tokenizer,
    pipelines,
    require_share,
)

from ._answers import Answers
from ._probabilities import log_softmax

QUESTION_TOKENS = 64  # at most
Offsets = list[tuple[int, int]]


class Span(NamedTuple):
    """A window's likeliest, by the context's own tokens. Scores are log-probabilities."""

    score: float
    first: int
    last: int
    none: float  # that the answer is not in this window


def contexts_of(tokenizer: Tokenizer, rows: Sequence[Row]) -> list[tuple[list[int], Offsets]]:
    distinct = list(dict.fromkeys(row.context for row in rows))
    encoded = dict(zip(distinct, tokenizer.encode_with_offsets(distinct), strict=True))
    return [encoded[row.context] for row in rows]


def windows_for(
    spec: TaskSpec, overlap: int, question: list[int], context: list[int]
) -> Iterator[Example]:
    """`first` is the column of a window's context, and `skipped` the tokens before that."""
    marks = spec.tokenizer.pair_marks
    asked = question[: min(QUESTION_TOKENS, (spec.max_length - marks) // 2)]
    room = spec.max_length - marks - len(asked)
    overlap = min(overlap, room // 2)
    for skipped in range(0, max(1, len(context) - overlap), room - overlap):
        framed = spec.tokenizer.frame(asked, context[skipped : skipped + room])
        place = {"first": len(asked) + marks - 1, "skipped": skipped}
        yield framed | place | {"truncated": len(asked) < len(question)}


def candidates_of(window: Example) -> list[int]:
    """The columns of [CLS], and then of the context."""
    return [0, *range(window["first"], len(window["ids"]) - 1)]


def best_span(scores: NDArray[Any], skipped: int, longest: int) -> Span:
    """From (candidates, 2): the log-probabilities that the answer starts at each, and ends."""
    starts, ends = scores[1:].T
    longest = min(longest, len(scores))
    reach = np.lib.stride_tricks.sliding_window_view(np.append(ends, [-np.inf] * longest), longest)
    totals = np.append(starts, -np.inf)[:, None] + reach  # (start, length - 1)
    start, extra = divmod(int(totals.argmax()), longest)
    first = start + skipped
    return Span(float(totals[start, extra]), first, first + extra, float(scores[0].sum()))


def answer_in(
    context: str, offsets: Offsets, spans: Sequence[Span], abstains: bool
) -> dict[str, Any]:
    """The best span of any window, unless every window finds no answer likelier than that."""
    score, first, last, _ = max(spans)
    none = min(each.none for each in spans)
    if not math.isfinite(score) or (abstains and none > score):
        return {"answer": "", "start": 0, "end": 0, "score": math.exp(none)}
    text = context[offsets[first][0] : offsets[last][1]]
    start = offsets[first][0] + len(text) - len(text.lstrip())  # a token may include its space
    answer = text.strip()
    return {"answer": answer, "start": start, "end": start + len(answer), "score": math.exp(score)}


@pipelines.register("question_answering")
class AnswerPipeline(Pipeline):
    fields = {
        "question": Text(names=("questions", "query", "问题"), nested=True),
        "context": Text(
            names=("passage", "paragraph", "document", "text", "文章", "段落", "上下文")
        ),
        "answers": Answers(),
    }
    head_values = ("abstains",)

    @dataclass
    class Options:
        allow_empty: bool | None = field(
            default=None, metadata={"help": "true or false: whether no answer may be the answer"}
        )
        threshold: float | None = field(default=None, metadata={"help": "abstain below this score"})

        def __post_init__(self) -> None:
            require_share("", self, "threshold")

    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        contexts = contexts_of(self.tokenizer, rows)
        questions = self.tokenizer.encode([row.question for row in rows])
        windows = [
            list(windows_for(self.spec, self.config["overlap"], question, ids))
            for question, (ids, _) in zip(questions, contexts, strict=True)
        ]
        every: list[Example] = [
            each | {"columns": candidates_of(each)} for own in windows for each in own
        ]
        spans = (
            best_span(log_softmax(logits, 0), each["skipped"], self.config["max_answer_tokens"])
            for each, logits in zip(every, network(every), strict=True)
        )
        abstains = self.head["abstains"] if options.allow_empty is None else options.allow_empty
        answers = []
        for row, (_, offsets), own in zip(rows, contexts, windows, strict=True):
            found = list(itertools.islice(spans, len(own)))
            answer = answer_in(row.context, offsets, found, bool(abstains))
            if answer["score"] < (options.threshold or 0):
                answer |= {"answer": "", "start": 0, "end": 0}
            answers.append(answer)
        return answers
