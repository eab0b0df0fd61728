"""Text files: a text on each line, unless they hold a table."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from plait.errors import require
from plait.sources.added_columns import partitions_of
from plait.sources.decoding import STANDARD_INPUT, fragments, lines
from plait.sources.delimited import read_delimited
from plait.sources.fasttext import is_fasttext, read_fasttext
from plait.sources.reading import Reading
from plait.sources.table import Record, Table
from plait.sources.wrapped import SAMPLE_LINES, is_wrapped, paragraphs


def read_text(path: Path, reading: Reading) -> Table:
    """Spreadsheets and corpora save tables as .txt too."""
    data = reading.data
    if path is STANDARD_INPUT:
        require(not data.unwrap, "data.unwrap needs a file. Name it with --input.")
        return _read_lines(path, reading)
    filled_lines = filter(str.strip, fragments(path, data.encoding))
    first, *others = list(itertools.islice(filled_lines, 20)) or [""]
    if is_fasttext([first, *others]) and not (
        reading.per_word or reading.is_version_1 or data.delimiter
    ):
        return read_fasttext(path, reading)
    labelled = reading.with_targets
    # Spark writes a partition's texts as lines, with their label in the folder's name.
    may_be_partition = labelled and "\t" not in first and not reading.is_version_1
    if may_be_partition and reading.recognised(partitions_of(path)):
        return _read_lines(path, reading)
    cells, places = first.split("\t"), reading.remembered.values()
    # A model that trained on a table with no header must not be shown the labels as text.
    as_trained = places and not reading.remembers_names and len(cells) > len(places)
    # Nor may any labelled model be shown a column of ids.
    tabbed = others and {line.count("\t") for line in others} == {len(cells) - 1} != {0}
    single = reading.targets and len(reading.remembered) == 1
    table = as_trained or (cells[1:] and reading.recognised(cells)) or (tabbed and single)
    described = any(data.columns.values()) or data.delimiter or data.header
    if labelled or table or described:
        return read_delimited(path, reading)
    if data.unwrap is not False and not reading.is_version_1:
        starts = (each[:1000] for each in fragments(path, data.encoding))  # which say enough
        head = list(itertools.islice(starts, SAMPLE_LINES))
        if data.unwrap or is_wrapped(head):
            records = paragraphs(lines(path, data.encoding), head)
            form = (
                "hard-wrapped prose, a row for each paragraph (data.unwrap=false keeps the lines)"
            )
            return Table(["text"], records, form=form)
    return _read_lines(path, reading)


def _read_lines(path: Path, reading: Reading) -> Table:
    def records() -> Iterator[Record]:
        number, follows = 1, False
        for part in _last_line_ended(fragments(path, reading.data.encoding)):
            ended = part[-1] in "\r\n"
            if number > 1 or not _is_trained_header(path, part, reading):
                yield Record(number, [part.rstrip("\r\n")], follows, continues=not ended)
            number, follows = number + ended, bool(part.strip())

    return Table(["text"], records(), form="a text on each line (data.unwrap=true joins them)")


def _last_line_ended(parts: Iterator[str]) -> Iterator[str]:
    """Only a part without a line end waits for the next, so typed lines are answered at once."""
    waiting = ""
    for part in parts:
        if waiting:
            yield waiting
        waiting = "" if part[-1] in "\r\n" else part
        if not waiting:
            yield part
    if waiting:
        yield waiting + "\n"


def _is_trained_header(path: Path, line: str, reading: Reading) -> bool:
    """Whether a line is the name of the column that a labelled model was trained on."""
    name = reading.remembered.get(reading.texts[0], "0")
    if not reading.targets or name.isdecimal() or reading.data.header is False:
        return False
    cells = re.split("[,;\t]", line.rstrip("\r\n"))
    require(
        len(cells) == 1 or name not in cells or any(cell[:1] == " " for cell in cells),
        f"{path}, line 1 is a table's header, and here each line is read as one text. Name the "
        "table with --input FILE.csv.",
    )
    return cells == [name]
