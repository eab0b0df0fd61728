"""CoNLL and its kin: a word on each line, and an empty line after each sentence."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from plait.errors import PlaitError, counted
from plait.sources.decoding import fragments, kind_of, lines
from plait.sources.delimited import survey_tabs, unquoted
from plait.sources.reading import Reading
from plait.sources.table import (
    ENTITY_TAG,
    SAMPLE_ROWS,
    Record,
    Table,
    peek,
    starts_with_tagged_word,
)
from plait.sources.word_rows import are_tags, is_sentence

CONLL_U = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_COMMENT = re.compile(r"# ?[\w.-]+ = |#\s+[\w.-]+ ?=|# (id|sent_id|newdoc|newpar)\b")
_OWN_COLUMNS = "# global.columns ="  # of CoNLL-U Plus


def _cells(line: str) -> list[str]:
    if "\t" in line:
        return line.rstrip(" \t\r\n").split("\t")
    return re.split(" +", line.strip(" \r\n"))


def _head(path: Path, reading: Reading) -> list[str]:
    return list(itertools.islice(fragments(path, reading.data.encoding), SAMPLE_ROWS))


def _word_lines(head: list[str]) -> list[str]:
    filled = [line for line in head if line.strip() and not line.startswith("-DOCSTART-")]
    filled = [line for line in filled if not _COMMENT.match(line)]
    return [line for line in filled if line[0] not in "# "] or filled


def _usual_width(word_lines: list[str]) -> int:
    widths = Counter(len(_cells(line)) for line in word_lines)
    return max(widths, key=widths.__getitem__, default=0)


def is_conll(path: Path, reading: Reading) -> bool:
    """Whether most lines of a .txt or .tsv file hold a word and its tags."""
    head = _head(path, reading) if reading.data.delimiter in (None, "\t", " ") else []
    word_lines = _word_lines(head)
    width = _usual_width(word_lines)
    rows = [cells for cells in map(_cells, word_lines) if len(cells) == width > 1]
    if any(map(is_sentence, rows)):
        return False
    rows = [cells for cells in rows if " " not in "".join(map(str.strip, cells))]
    if 2 * len(rows) <= len(word_lines) or reading.recognised(re.split("[,;]", head[0])) > 1:
        return False
    return are_tags([cells[-1] for cells in rows], reading)


def read_conll(path: Path, reading: Reading) -> Table:
    head = _head(path, reading)
    width = _usual_width(_word_lines(head))
    sample, records = peek(_words(path, reading, width, any("\t" in line for line in head)))
    rows = [record.cells for record in sample]
    names, header = [str(number) for number in range(width)], None
    if head and head[0].startswith(_OWN_COLUMNS):
        names = head[0].removeprefix(_OWN_COLUMNS).split()
    elif width == len(CONLL_U) and rows and re.fullmatch(r"1|1-\d+|0\.1", rows[0][0]):
        names = CONLL_U
    elif rows and _has_header(rows, reading):
        names, header = [name.strip() for name in next(records).cells], True
    if names[:2] == CONLL_U[:2] and not reading.is_version_1:
        records = _without_ranges(records)
    return Table(names, records, header, has_word_rows=True)


def _has_header(rows: list[Sequence[str]], reading: Reading) -> bool:
    if reading.is_version_1:
        return False
    if reading.data.header is not None:
        return reading.data.header
    is_named = len(rows[0]) > 1 and reading.recognised(rows[0]) > 0
    return is_named and not starts_with_tagged_word(rows)


def _words(path: Path, reading: Reading, width: int, has_tabs: bool) -> Iterator[Record]:
    is_quoted = kind_of(path) == ".tsv" and all(survey_tabs(lines(path, reading.data.encoding)))
    gap = 0
    for number, line in enumerate(lines(path, reading.data.encoding), 1):
        cells = _cells(line.lstrip(" ") if reading.is_version_1 else line)
        if not line.strip() or cells[0] == "-DOCSTART-":
            gap = gap or number
            continue
        if line[0] == " " and len(cells) == width - 1:
            cells = [" ", *cells]  # the word is a space, as in text that is tagged by character
        elif _is_comment(line, cells, width, has_tabs):
            continue
        if len(cells) != width:
            raise PlaitError(
                f"{path}, line {number}: {counted(len(cells), 'field')} where most lines have "
                f"{width}. Write a word and its tag on each line, with a tab between them."
            )
        cells[0] = cells[0].lstrip(" ") or cells[0]
        yield Record(number, unquoted(cells) if is_quoted else cells, gap=gap)
        gap = 0


def _is_comment(line: str, cells: list[str], width: int, has_tabs: bool) -> bool:
    """`#` is a word too, as are hashtags, if the line has a word's fields."""
    if _COMMENT.match(line) and not line.startswith("#\t"):
        return True
    is_untabbed = has_tabs and "\t" not in line and not ENTITY_TAG.fullmatch(cells[-1])
    return (
        line.startswith(("# ", "#\t")) and len(cells) > 1 and (len(cells) != width or is_untabbed)
    )


def _without_ranges(records: Iterator[Record]) -> Iterator[Record]:
    """A range such as 2-3 repeats the words below it, and a node such as 2.1 is not in the text."""
    gap = 0
    for record in records:
        gap = gap or record.gap
        if record.cells[0].isdecimal():
            yield record._replace(gap=gap)
            gap = 0
