"""The field contract: one part of a row, and how a file's cell becomes its value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.contract.saved_lists import saved_list
from plait.errors import PlaitError


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


@dataclass(slots=True)
class Cell:
    """What `Field.parse` is given."""

    name: str  # the field's
    value: Any  # a string; from JSON or Parquet, also a list, a dict, a number or None
    row: dict[str, Any]  # the values of the fields before this one, which it may refine
    notes: list[str]  # add a phrase, and the summary counts the rows that have it
    with_targets: bool = False  # this row is to be learned from or scored
    decimal_comma: bool = False
    reads_lists: bool = True  # a run of format version 1 took a saved list for plain text

    def items(self) -> list[Any] | None:
        """The value if it is a list, or a list that was saved as text."""
        if isinstance(self.value, str) and self.reads_lists:
            return saved_list(self.value)
        return self.value if isinstance(self.value, list) else None

    def text(self) -> str:
        """The value, which must be one string or number, as it was written."""
        return self.text_of(self.value, self.name, f"data.{self.name}")

    @staticmethod
    def text_of(value: Any, noun: str, key: str = "") -> str:
        """The same for a part of the value, which a refusal calls `noun`."""
        if value is None:
            raise PlaitError(f"the {noun} is missing. Add it, or remove the row.")
        if isinstance(value, list | dict | bytes):
            fix = f"Choose another column with {key}." if key else "Choose another column."
            raise PlaitError(
                f"the {noun} is a {type(value).__name__}, not a single string or number. {fix}"
            )
        if isinstance(value, float) and math.isnan(value):
            return ""
        text = as_text(value)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise PlaitError(f"the {noun} holds half of a \\u surrogate pair. Remove it.") from None
        return text


class Field:
    """A subclass writes `parse` and `fake`. The rest is optional.

    The user chooses its column with `data.NAME=`. Otherwise it is the one that has the field's
    name in the task, or one of its `names`.
    """

    names: tuple[str, ...] = ()  # without case, spaces or punctuation
    other_names: tuple[str, ...] = ()  # a target's, where it has none of those: the first counts
    pair_names: tuple[tuple[str, str], ...] = ()  # the first text's column with this one's
    is_target = False  # it is learned from and scored, and `predict` is not given it
    optional = False  # with no column, or in a blank cell, its value is None
    takes_blank = False  # a blank cell means something, so it goes to `parse`
    stratifies = False  # its labels belong to the whole row, so a hold-out keeps their shares
    per_word = False  # it lists something for each word, as CoNLL does
    nested = False  # in JSON it may stand in a list of objects inside each record
    advice = ""  # a sentence for the end of refusals of its column

    def __init__(self, **attributes: Any) -> None:
        """Any attribute above may be replaced, as in `Text(names=("body",), optional=True)`."""
        for name, value in attributes.items():
            if not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} has no attribute {name}.")
            setattr(self, name, value)

    def parse(self, cell: Cell) -> Any:
        """A value that JSON can hold. A `PlaitError` is shown after the file and the line."""
        raise NotImplementedError(f"{type(self).__name__} must define parse(cell).")

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        """A random cell for `plait check`, which may be made of these random words."""
        raise NotImplementedError(f"{type(self).__name__} must define fake(generator, words, row).")

    def texts(self, value: Any) -> list[str]:
        """What the tokenizer is learned from, and what tells copies of a row."""
        return []

    @property
    def holds_text(self) -> bool:
        return type(self).texts is not Field.texts

    def labels(self, value: Any) -> list[str]:
        """The names in it that belong to a closed set, which is saved with the model."""
        return []

    def magnitude(self, value: Any) -> float | None:
        """A number by which a file may have been sorted, which a stream could not undo."""
        return None

    def show(self, name: str, value: Any) -> dict[str, Any]:
        """Its part of a line of `plait data`."""
        return {name: value}

    def gather(self, column: str | None, others: Mapping[str, Sequence[str]]) -> list[str]:
        """Several columns to read together, which `parse` then gets as a dict by their names.

        `column` has been found for this field. `others` are unused, each with its first cells.
        """
        return []

    def suited_to(self, cells: Sequence[Any]) -> "Field":
        """The field that is to parse a file whose first cells are these."""
        return self

    def review(self, labels: Mapping[str, str]) -> None:
        """Refuse training's labels as a whole. Each comes with where it first stood."""


Fields = Mapping[str, Field]


def has_targets(fields: Fields) -> bool:
    return any(each.is_target for each in fields.values())
