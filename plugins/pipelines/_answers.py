"""The field of a question's answers, each located in its context."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait import (
    Cell,
    Field,
    PlaitError,
    require,
    short,
)

from ._cells import NO, YES, flag, restored

START_NAMES = (
    *("answerstart", "answerstarts", "answersanswerstart", "start", "startindex", "startposition"),
    "答案位置",
)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


class Answers(Field):
    """A list of {"text", "start"}, of which any one is right. It is empty if there is no answer."""

    names = ("answer", "answertext", "answerstext", "答案")
    is_target = takes_blank = True

    def gather(self, column: str | None, others: Mapping[str, Sequence[str]]) -> list[str]:
        beside = [name for name in others if _plain(name) in (*START_NAMES, "isimpossible")]
        return [column, *beside] if column and beside else []

    def parse(self, cell: Cell) -> list[dict[str, Any]]:
        context = cell.row["context"]
        answers: list[dict[str, Any]] = []
        for text, start in self._written(cell.value, None, context):
            if text.strip():
                answers.append({"text": text.strip(), "start": _locate(text, start, context, cell)})
        if not answers:
            cell.notes.append("with no answer")
        elif all(each["start"] is None for each in answers):
            raise PlaitError(
                f"the answer {short(answers[0]['text'], 60)!r} does not occur in its context. "
                "Write it exactly as the context does, or remove the question."
            )
        return answers

    def _written(self, value: Any, start: Any, context: str) -> Iterator[tuple[str, int | None]]:
        """Each answer's text and offset, however a cell nests them."""
        if isinstance(value, str) and value[:1] in ("[", "{") and value not in context:
            value = restored(value)
        if isinstance(value, dict):
            parts = {_plain(key): each for key, each in value.items()}
            impossible = flag(parts.pop("isimpossible", None))
            require(
                impossible in YES | NO, f"is_impossible is {impossible!r}. Write true or false."
            )
            if impossible in NO:
                start = next((parts.pop(name) for name in START_NAMES if name in parts), None)
                text = parts.get("text", next(iter(parts.values()), None))
                yield from self._written(text, start, context)
        elif isinstance(value, list):
            if isinstance(start, str):
                start = re.findall(r"-?\d+", start)
            starts = start if isinstance(start, list) else [start]
            for each, own in itertools.zip_longest(value, starts[: len(value)]):
                yield from self._written(each, own, context)
        elif value is not None:
            yield Cell.text_of(value, "answer"), _offset(start)

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        spans = [each.span() for each in re.finditer(r"\S+", row["context"])]
        start, end = spans[generator.integers(len(spans))]
        answer = {"text": row["context"][start:end], "answer_start": start}
        return [answer] if generator.random() < 0.9 else []


def _offset(value: Any) -> int | None:
    """One that is no number misses its answer, as any wrong one does."""
    text = "" if value is None else Cell.text_of(value, "offset").strip()
    try:
        return int(float(text)) if text else None
    except (ValueError, OverflowError):
        return -1


def _locate(text: str, start: int | None, context: str, cell: Cell) -> int | None:
    """Where an answer stands: at its offset or, failing that, at the nearest place that has it."""
    if start is not None and start >= 0 and context.startswith(text, start):
        return start + len(text) - len(text.lstrip())
    escaped = re.escape(text.strip())
    # Inside a longer word is the last resort.
    places = [each.start() for each in re.finditer(rf"(?a)(?<!\w){escaped}(?!\w)", context)]
    places = places or [each.start() for each in re.finditer(escaped, context)]
    if not places:
        cell.notes.append("with one of several answers that is not in the context")
    elif start is not None:
        cell.notes.append("with an offset that missed its answer, and was mended")
    elif len(places) > 1:
        cell.notes.append("with no offset for an answer that recurs, so its first place is taken")
    return min(places, key=lambda place: abs(place - (start or 0)), default=None)
