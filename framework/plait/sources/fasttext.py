"""fastText's lines, in which each word that starts with `__label__` is a label."""

import re
from collections.abc import Iterator
from pathlib import Path

from plait.sources.decoding import lines
from plait.sources.reading import Reading
from plait.sources.table import Record, Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(head: list[str]) -> bool:
    """Whether the first of these lines has a label, and at least half of them."""
    labelled = [line for line in head if _LABEL.search(line)]
    return labelled[:1] == head[:1] and 2 * len(labelled) >= len(head)


def read_fasttext(path: Path, reading: Reading) -> Table:
    def records() -> Iterator[Record]:
        for number, line in enumerate(lines(path, reading.data.encoding), 1):
            yield Record(number, [_LABEL.sub("", line).strip(), _LABEL.findall(line)])

    return Table(["text", "label"], records(), form="fastText's lines")
