"""The fields of queries and of the texts that answer them, or do not."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait import Cell, Field, Label, Number, Text, require, saved_list, short

from ._cells import NO, YES

_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*(['"{]|\]\s*$)""")  # and not a text such as [1]
_MATCH = re.compile(
    r"(?P<negated>(not?|non)[-_ ]?|ir|in|un|dis|mis|不)?"
    r"(relevant|correct|equivalent|duplicate|similar|related|match|paraphrase|entailment"
    r"|相关|相似|匹配|正确)"
)
_VERDICTS = {
    **dict.fromkeys(("good", "right", "positive"), "1"),
    **dict.fromkeys(("bad", "wrong", "negative", "contradiction"), "0"),
    "neutral": "0.5",
}


def key_of(*texts: str) -> int:
    """Equal for copies, whatever their case and spaces."""
    plain = "\0".join(" ".join(text.casefold().split()) for text in texts)
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=7).digest())


class Passage(Text):
    """A text that cannot be blank, where it is learned from or scored."""

    def parse(self, cell: Cell) -> Any:
        text = super().parse(cell)
        require(
            text.strip() or not cell.with_targets,
            f"the {cell.name} is blank, so this is no usable row. Fill it in, or remove the row.",
        )
        return text


def _texts_in(value: Any, noun: str) -> list[str]:
    """Of one cell, or of a dict of several. A text may be an object with a title, as in DPR."""
    if isinstance(value, str) and _LIST_OF_TEXTS.match(value):
        listed = saved_list(value)
        value = value if listed is None else listed
    if isinstance(value, list):
        return [text for each in value for text in _one_text(each, noun)]
    return _one_text(value, noun)


def _one_text(value: Any, noun: str) -> list[str]:
    if isinstance(value, dict) and "text" in value:
        value = f"{value.get('title') or ''} {value['text'] or ''}".strip()
    text = "" if value is None else Cell.text_of(value, noun)
    return [text] if text.strip() else []


class _Several(Field):
    """Any number of texts, from one column or several."""

    is_target = takes_blank = True

    def read(self, cell: Cell) -> list[str]:
        is_columns = isinstance(cell.value, dict) and "text" not in cell.value
        cells = cell.value.values() if is_columns else [cell.value]
        return [text for each in cells for text in _texts_in(each, cell.name)]

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return " ".join(words)

    def texts(self, value: Any) -> list[str]:
        return [value] if isinstance(value, str) else list(value)


class Positives(_Several):
    def parse(self, cell: Cell) -> list[str]:
        texts = self.read(cell)
        require(
            texts,
            "the positive is blank, so this is no usable pair. Fill it in, or leave such rows out "
            "with data.unlabelled=''.",
        )
        if key_of(cell.row["query"]) in map(key_of, texts):
            cell.notes.append("whose positive is a copy of the query")
        return texts


class Negatives(_Several):
    def parse(self, cell: Cell) -> list[str]:
        texts, positives = self.read(cell), set(map(key_of, cell.row["positive"]))
        for text in texts:
            require(
                key_of(text) not in positives,
                f"the negative {short(text, 60)!r} is the same as the positive, and a text cannot "
                "be both. Remove that negative.",
            )
        if not texts:
            cell.notes.append("with no negative")
        return texts


class Relevance(Number):
    """How well two texts match: a number, or a word such as yes or irrelevant."""

    def parse(self, cell: Cell) -> Any:
        word = cell.text().strip().lower()
        if found := _MATCH.fullmatch(word):
            return "0" if found["negated"] else "1"
        if word in YES or word in NO:
            return "1" if word in YES else "0"
        return _VERDICTS.get(word) or super().parse(cell)

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return str(generator.integers(2))


class Group(Label):
    """A label that only says which texts belong together, so new ones may come at any time."""

    stratifies = False

    def labels(self, value: Any) -> list[str]:
        return []


class Judgement(Field):
    """A record of BEIR's layout: a `document` and, if it is judged, the `query` and the rest."""

    is_target = True

    def parse(self, cell: Cell) -> dict[str, Any]:
        require(
            isinstance(cell.value, dict) and "document" in cell.value,
            "only a folder in BEIR's layout has judgements. Leave data.judgement out.",
        )
        return dict(cell.value)
