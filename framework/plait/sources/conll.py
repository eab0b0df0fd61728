"""CoNLL and its kin: a word on each line, and an empty line after each sentence."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from plait.errors import counted, require
from plait.sources.decoding import lines
from plait.sources.reading import Reading
from plait.sources.table import Record, Table


def read_conll(path: Path, reading: Reading) -> Table:
    """A word on each line, then its tags; an empty line after each sentence."""
    chosen = reading.chosen()
    word_column = str(chosen.get(reading.texts[0], 0))
    tag_column = str(chosen.get(reading.targets[0], -1) if reading.targets else -1)
    require(
        word_column.isdecimal() and tag_column.lstrip("-").isdecimal(),
        f"{path} has no column names. Give {reading.keys} as positions from 0.",
    )

    def records() -> Iterator[Record]:
        words: list[str] = []
        tags: list[str | None] = []
        width = None
        text = itertools.chain(lines(path, reading.data.encoding), [""])
        for number, line in enumerate(text, 1):
            line = line.strip(" \r\n")
            cells = line.rstrip("\t").split("\t") if "\t" in line else re.split(" +", line)
            if not line.strip() or cells[0] == "-DOCSTART-":
                if words:
                    yield Record(number - len(words), [words, tags])
                words, tags = [], []
            elif not (line.startswith("# ") and len(cells) != width and len(cells) > 2):  # comment
                width = width or len(cells)
                require(
                    len(cells) == width > max(int(word_column), int(tag_column)),
                    f"{path}, line {number}: {counted(len(cells), 'field')} where the first line "
                    f"has {width}. Write a word and its tag on each line, with a tab between them.",
                )
                words.append(cells[int(word_column)])
                tags.append(cells[int(tag_column)] if width > 1 else None)

    return Table(["tokens", "tags"], records(), unit="sentence at line", is_arranged=True)
