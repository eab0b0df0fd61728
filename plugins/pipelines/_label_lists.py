"""The field of a row's several labels, in each form that tables keep them."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait import (
    Cell,
    Field,
    Label,
    PlaitError,
    require,
)

from ._cells import NO, SEPARATORS, YES, first_joined, flag, listed_in, restored


def _items(value: Any) -> list[Any] | None:
    if isinstance(value, str):
        return listed_in(value)
    return value if isinstance(value, list) else None


def _choices(value: Any) -> Any:
    """Label Studio saves several as {"choices": [...]}, also as text in a CSV file."""
    saved = restored(value) if isinstance(value, str) and value.startswith('{"choices"') else value
    return saved["choices"] if isinstance(saved, dict) and list(saved) == ["choices"] else value


def _mostly_flags(cells: Sequence[Any]) -> bool:
    """Fractions count, so that they are refused and not taken for something else."""
    flags = [each for each in map(flag, cells) if each in YES | NO or each.startswith("0.")]
    return 2 * len(flags) > len(cells)


class Labels(Field):
    """A sorted list of names: from a list, a joined cell, or a column of 0 and 1 for each."""

    names = (*Label.names, "tags", "categories", "classes", "topics", "genres", "emotions")
    is_target = stratifies = takes_blank = True
    advice = "If a cell is divided in the wrong place, set task.separator."
    separator: str | None = None  # the user's characters, or the one that a file's first cells use
    is_vector = False  # a list holds 0 or 1 for each label, which is named by its place
    holds_names = False  # several columns hold the labels themselves, as label1 and label2 do

    def gather(self, column: str | None, others: Mapping[str, Sequence[str]]) -> list[str]:
        # Mostly, so that a slip in one cell is refused and does not drop the column.
        flags = [name for name, cells in others.items() if _mostly_flags(cells)]
        return flags if column is None and len(flags) > 1 else []

    def suited_to(self, cells: Sequence[Any]) -> Field:
        cells = list(map(_choices, cells))
        lists = [[flag(item) for item in each] for each in map(_items, cells) if each is not None]
        is_vector = len(set(map(len, lists))) == 1 and all(set(n) <= YES | NO for n in lists)
        # [0, 1] could name two labels, which [0, 0] and [True, False] cannot.
        is_vector = is_vector and any(
            sorted(each) not in (["0"], ["1"], ["0", "1"]) for each in lists
        )
        joined = "".join(each for each in cells if isinstance(each, str) and _items(each) is None)
        separator = self.separator or next((each for each in SEPARATORS if each in joined), None)
        suited = copy.copy(self)
        suited.separator, suited.is_vector, suited.advice = separator, is_vector, ""
        parts = [part for each in cells if isinstance(each, dict) for part in each.values()]
        filled = [part for part in parts if flag(part)]
        suited.holds_names = bool(filled) and not _mostly_flags(filled)
        return suited

    def parse(self, cell: Cell) -> list[str]:
        value = _choices(cell.value)
        if isinstance(value, str) and re.match(r"\s*{.*:", value):
            value = restored(value)
        items = _items(value)
        if isinstance(value, dict) and self.holds_names:
            names = [cell.text_of(each, "label") for each in value.values() if each is not None]
        elif isinstance(value, dict):
            names = self._flagged(value)
        elif items is not None and self.is_vector:
            names = self._flagged({str(place): each for place, each in enumerate(items)})
        elif items is not None:
            names = [cell.text_of(each, "label") for each in items]
        else:
            characters = re.escape(self.separator or SEPARATORS)
            names = [] if value is None else re.split(f"[{characters}]", cell.text())
        labels = sorted({name.strip() for name in names} - {""})
        if not labels:
            cell.notes.append("with no label")
        return labels

    @staticmethod
    def _flagged(flags: Mapping[str, Any]) -> list[str]:
        for name, value in flags.items():
            require(
                flag(value) in YES | NO,
                f"the label {name} has {value!r}, where 0 or 1 is expected. Correct it, or list "
                "the labels' columns, as in 'data.label=[a,b,c]'.",
            )
        return [name for name, value in flags.items() if flag(value) in YES]

    def review(self, labels: Mapping[str, str]) -> None:
        if self.separator:
            return
        if joined := first_joined(labels, f"{SEPARATORS} /+&#"):
            raise PlaitError(
                f"{labels[joined]}: {joined!r} could be one label or several. Name each character "
                "that separates them, as in 'task.separator= ' or 'task.separator=|;'."
            )
        if set(map(flag, labels)) <= YES | NO:
            raise PlaitError(
                f"{next(iter(labels.values()))}: the labels are just {' and '.join(labels)}. For a "
                "column of these for each label, list them, as in 'data.label=[a,b,c]'. For one "
                "such column, use task=classification."
            )

    def labels(self, value: Any) -> list[str]:
        return list(value)

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return [name for name in ("one", "two", "three") if generator.random() < 0.5]
