"""The fields of plain text, which any encoder can be given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.contract.column_names import PAIR_NAMES, SEARCH_NAMES, TEXT_NAMES
from plait.contract.field import Cell, Field, Fields


class Text(Field):
    """A string, as it was written."""

    names: tuple[str, ...] = TEXT_NAMES
    takes_blank = True

    def parse(self, cell: Cell) -> Any:
        if isinstance(cell.value, list) and not cell.with_targets:  # a tagged corpus's words
            return " ".join(cell.text_of(word, "word") for word in cell.value)
        return cell.text()

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return " ".join(words)

    def texts(self, value: Any) -> list[str]:
        return [value]


class SecondText(Text):
    """The other half of a pair, found by the names that the two columns have together."""

    names = ()
    pair_names = PAIR_NAMES + SEARCH_NAMES
    optional = True


TEXTS: Fields = {"text": Text(), "text_pair": SecondText()}
