"""Data as tasks receive it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from plait.contract.field import Fields
from plait.contract.texts import TEXTS

Example = dict[str, Any]
"""One row of a batch: the token `ids`, and anything else that JSON can hold."""


@dataclass(slots=True)
class Row:
    """One record of a data file. Each field is an attribute, which is None if it has no value."""

    fields: Fields
    values: dict[str, Any]  # by the field's name, in the task's order
    number: int = 0  # its place in the split, from 0
    follows: bool = False  # it stood directly under the row before, in running text

    @classmethod
    def of(cls, *texts: str) -> "Row":
        """A row of one text, or of a pair."""
        return cls(TEXTS, dict(zip(TEXTS, texts, strict=False)))

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__ or name not in self.fields:
            raise AttributeError(f"The row has no field called {name}.")
        return self.values.get(name)

    def changed(self, **values: Any) -> "Row":
        return replace(self, values=self.values | values)

    @property
    def texts(self) -> list[str]:
        texts = []
        for name, value in self.values.items():
            if value is not None:
                texts += self.fields[name].texts(value)
        return texts


def labels_in(row: Row) -> Iterator[tuple[str, str]]:
    """Each label of a row, after the name of its field."""
    for name, value in row.values.items():
        if value is not None:
            yield from ((name, label) for label in row.fields[name].labels(value))


def windows_of(example: Example) -> list[Example]:
    """The example's own sequence, and then any others of the same row."""
    return [example, *example.get("windows", ())]


def sequences_of(example: Example) -> list[Example]:
    """Its windows, and the `others`: texts of its row that are encoded apart from the first."""
    return [*windows_of(example), *example.get("others", ())]


def size_of_example(example: Example) -> int:
    return sum(len(each["ids"]) for each in sequences_of(example))
