"""The contract for a task whose data comes in several shapes, which its columns tell apart."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

JUDGEMENT = "judgement"  # the one column of a folder in BEIR's layout


class Column(NamedTuple):
    place: int
    title: str
    name: str  # the title without case, spaces or punctuation
    kind: str  # "text", "label", "number", "index", "empty" or "other", by its first cells
    cells: Sequence[str]  # the first ones


class Arrangement(NamedTuple):
    description: str  # for the summary. The files of one split must have the same.
    columns: Mapping[str, Column | list[Column]]  # for each field that is read


class Arranger(ABC):
    """It finds the columns in Plait's place. Only the fields that it names are read."""

    @abstractmethod
    def arrange(self, chosen: Mapping[str, list[Column]], others: Sequence[Column]) -> Arrangement:
        """`chosen` has the user's columns, by field. A `PlaitError` is shown after the file."""

    def rows(self, values: dict[str, Any]) -> Iterable[dict[str, Any]]:
        """The values of each row that one record's parsed values stand for."""
        return [values]
