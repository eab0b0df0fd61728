"""Data as tasks receive it."""

from enum import StrEnum
from typing import Any, NamedTuple

Example = dict[str, Any]
"""One row of a batch: numbers and lists of numbers, among them the token `ids`."""


class Target(StrEnum):
    """What a task needs beside each text."""

    NONE = "none"
    LABEL = "label"  # one name from a closed set
    NUMBER = "number"
    TAGS = "tags"  # one name for each word


class Row(NamedTuple):
    """One record of a data file, with its strings as they were written."""

    text: str
    text_pair: str | None = None
    label: str | None = None  # for Target.NUMBER, a string that `float` accepts
    words: list[str] | None = None  # for Target.TAGS
    tags: list[str] | None = None
    number: int = 0  # its place in the split, from 0
    follows: bool = False  # it stood directly under the row before, in running text

    @property
    def texts(self) -> list[str]:
        return [self.text] if self.text_pair is None else [self.text, self.text_pair]
