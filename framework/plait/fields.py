"""The targets that many tasks share. They are fields like any plugin's: no stage relies on them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.contract.column_names import CLASS_NAMES, NUMBER_NAMES, TAG_NAMES
from plait.contract.field import Cell, Field
from plait.contract.saved_lists import saved_list
from plait.contract.texts import Text
from plait.errors import PlaitError, require
from plait.sources.table import is_number

_WIDE_NUMBERS = str.maketrans("０１２３４５６７８９．－＋−", "0123456789.-+-")


class Label(Field):
    """One name from a closed set."""

    names = CLASS_NAMES
    is_target = stratifies = True

    def parse(self, cell: Cell) -> Any:
        items = cell.items()
        if items is None or len(items) > 1:
            return cell.text().strip()
        # Annotation tools save a single choice in a list.
        label = cell.text_of(items[0], cell.name).strip() if items else ""
        require(label, f"the {cell.name} is missing. Add it, or set data.unlabelled=''.")
        return label

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return str(generator.choice(["one", "two", "three"]))

    def labels(self, value: Any) -> list[str]:
        return [value]


class Number(Field):
    """A number, kept as a string that `float` accepts."""

    names = NUMBER_NAMES
    is_target = True

    def parse(self, cell: Cell) -> Any:
        number = cell.text().strip().translate(_WIDE_NUMBERS)
        if not is_number(number) or ("," in number and not cell.decimal_comma):
            raise PlaitError(f"{number!r} is not a number. Write it like 1234.5.")
        number = number.replace(",", ".")
        require(abs(float(number)) < 1e18, f"{number} is too large a target. Rescale it.")
        return number

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return str(generator.normal())

    def magnitude(self, value: Any) -> float:
        return float(value)


class _PerWord(Field):
    per_word = True
    is_listed = False  # its cells are lists that were saved as text

    def suited_to(self, cells: Sequence[Any]) -> Field:
        """Judged by the cells together, since one sentence may well be `[ 1 ]`."""
        texts = [each for each in cells if isinstance(each, str) and each.strip()]
        suited = copy.copy(self)
        suited.is_listed = 2 * sum(saved_list(each) is not None for each in texts) > len(texts)
        return suited

    def items(self, cell: Cell, noun: str) -> list[str]:
        is_list = isinstance(cell.value, list) or (self.is_listed and cell.reads_lists)
        items = cell.items() if is_list else cell.text().split()
        if items is None:
            raise PlaitError(f"the {noun}s are not a whole list. Write them like ['a', 'b'].")
        return [cell.text_of(each, noun, f"data.{cell.name}") for each in items]


class Words(_PerWord, Text):
    """A list of words. In `predict` it may be a string, for the task to cut."""

    def parse(self, cell: Cell) -> Any:
        if isinstance(cell.value, list) or cell.with_targets or self.is_listed:
            return self.items(cell, "word")
        return cell.text()

    def texts(self, value: Any) -> list[str]:
        return [value if isinstance(value, str) else " ".join(value)]

    def show(self, name: str, value: Any) -> dict[str, Any]:
        return {name: value} if isinstance(value, str) else {name: " ".join(value), "words": value}


class Tags(_PerWord):
    """One name from a closed set for each of the `Words` in the field that `of` names."""

    names = TAG_NAMES
    other_names: tuple[str, ...] = ("tag", "nertag", "bio", "iob", "upos")
    is_target = True
    of = "text"

    def parse(self, cell: Cell) -> Any:
        words, tags = cell.row[self.of], [tag.strip() for tag in self.items(cell, "tag")]
        require(
            len(words) == len(tags) and all(tags),
            f"{len(words)} words but {sum(map(bool, tags))} tags. Give every word one tag.",
        )
        return tags

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return generator.choice(["O", "B-one", "B-two"], len(row[self.of])).tolist()

    def labels(self, value: Any) -> list[str]:
        return list(value)

    def review(self, labels: Mapping[str, str]) -> None:
        (tag, where), *others = labels.items()
        require(
            others,
            f"{where}: every word has the tag {tag}, so there is nothing to learn. Choose another "
            "column, as with data.label.",
        )
