"""What every format is read into, and the rules for finding a table's header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from plait.contract.column_names import simplify
from plait.errors import PlaitError, require
from plait.sources.reading import Reading

SAMPLE_ROWS = 200  # rows looked at to find the header and the columns

Item = TypeVar("Item")

ID_NAME = re.compile(r"\d?id|idx|index|unnamed\d*|indexlevel\d|编号|序号")
ENTITY_TAG = re.compile(r"O|[BIMESLU][-_].+")
_TOTAL = re.compile(r"(grand)?totals?|合计|总计")


class Unlabelled(str):
    """A cell in which the format itself says that the row has no label."""


class Numeral(str):
    """A number of JSON, as it was spelled."""


class Record(NamedTuple):
    line: int
    cells: Sequence[Any]  # strings, lists of them, or None where there is no value
    follows: bool = False
    continues: bool = False  # the next record is more of the same line
    gap: int = 0  # the line of an empty row that was passed over just before
    place: str = ""  # for messages, if it has no line
    gaps: int = 0  # how many of those there were

    def cell(self, column: int) -> Any:
        return self.cells[column] if column < len(self.cells) else None


@dataclass
class Table:
    names: list[str]
    records: Iterator[Record]
    header: bool | None = None  # None for formats that name their own fields
    decimal_comma: bool = False
    unit: str = "line"
    is_arranged: bool = False  # its columns are the text and the target, in that order
    has_word_rows: bool = False  # it is known to hold a word in each row
    markers: Sequence[int] = ()  # the columns by which rows of words were joined into sentences
    form: str = ""  # for the summary: how the file was read, where it could be read in two ways


def is_number(cell: Any) -> bool:
    pattern = r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*"
    return isinstance(cell, str) and re.fullmatch(pattern, cell, re.ASCII) is not None


def without_zero_fraction(label: str) -> str:
    """1 for 1.0, as pandas saves a whole number in a column that has a blank."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def width_of(cells: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def peek(records: Iterator[Item]) -> tuple[list[Item], Iterator[Item]]:
    """The first records, and all of them."""
    sample = list(itertools.islice(records, SAMPLE_ROWS))
    return sample, itertools.chain(sample, records)


def starts_with_tagged_word(rows: Sequence[Sequence[str]]) -> bool:
    """A first word such as "Comment" is no column's name if a tag stands beside it."""
    first, *others = rows
    tag, column = first[-1].strip(), len(first) - 1
    recurs = any(row != first and row[column:] == first[column:] for row in others)
    return column > 0 and bool(tag) and (recurs or ENTITY_TAG.fullmatch(tag) is not None)


def find_header(rows: Sequence[Sequence[str]], reading: Reading) -> int | None:
    """Which of a table's first rows, none of them empty, is its header."""
    if reading.data.header is False or not rows:
        return None
    if reading.per_word and not reading.data.header and starts_with_tagged_word(rows):
        return None
    usual = Counter(map(filled, rows)).most_common(1)[0][0]
    titles = 0  # leading rows with a single cell, above a table of several columns
    while titles < min(10, len(rows) - 1) and filled(rows[titles]) == 1 < usual:
        titles += 1
    known = [reading.recognised(row) for row in rows[:10]]
    best = known.index(max(known))
    if known[best] > 1:
        return best
    if reading.recognised(rows[titles]) or reading.data.header:
        return titles
    if known[0] or (usual == 1 and best < 3 and simplify(rows[best][0]) == "text"):
        return 0 if known[0] else best
    for column, top in enumerate(rows[titles]):
        below = [row[column] for row in rows[titles + 1 :] if column < len(row) and row[column]]
        numeric = is_number(top) or re.fullmatch(r"[\d\s,;|]*", top)  # or a list of numbers
        if not numeric and below and all(map(is_number, below)):
            return titles
        # A language code may be "id" too, but then it does not stand above values that all differ.
        if column == 0 and ID_NAME.fullmatch(simplify(top)) and len({top, *below}) > len(below) > 0:
            return titles
    return None


def _without_empty(grid: Iterator[Record], empty: list[int]) -> Iterator[Record]:
    """`empty` is left with the lines of those at the end."""
    for record in grid:
        if filled(record.cells):
            yield record._replace(gap=empty[0], gaps=len(empty)) if empty else record
            empty.clear()
        else:
            empty.append(record.line)


def _is_total(last: Record, sample: Sequence[Record]) -> bool:
    """A word like "Total", beside nothing but numbers or formulas that are no other row's."""
    cells = {column: cell.strip() for column, cell in enumerate(last.cells) if cell.strip()}
    if not _TOTAL.fullmatch(simplify(cells.pop(min(cells)))):
        return False
    others = (each for each in sample if each.line != last.line)
    seen = {(column, cell.strip()) for each in others for column, cell in enumerate(each.cells)}
    sums = all(is_number(cell) or cell.startswith("=") for cell in cells.values())
    return sums and not seen >= set(cells.items())


def table_from_grid(
    source: str, grid: Iterator[Record], reading: Reading, separator: str = ""
) -> Table:
    """A table from rows of strings, without its title, header and empty rows."""
    empty_lines: list[int] = []
    sample, records = peek(_without_empty(grid, empty_lines))
    rows = [record.cells for record in sample]
    require(rows, f"{source} is empty. Name a file that holds text.")
    header = find_header(rows, reading)
    if header is None:
        width = Counter(map(width_of, rows)).most_common(1)[0][0]
        names = [str(number) for number in range(width)]
    else:
        names = [name.strip() for name in rows[header][: width_of(rows[header])]]
        records = itertools.islice(records, header + 1, None)

    def checked() -> Iterator[Record]:
        record = None
        for record in records:
            cells = record.cells
            if len(cells) > len(names) and width_of(cells) > len(names):
                fix = {
                    "": "Give every column a name.",
                    ",": "Put quotes around text that contains a comma.",
                }.get(separator, f"Put quotes around text that contains {separator!r}.")
                standard = "most rows have" if header is None else "the header has"
                raise PlaitError(
                    f"{source}, line {record.line}: {width_of(cells)} fields where {standard} "
                    f"{len(names)}. {fix}"
                )
            # Joining files leaves their headers in the middle.
            if header is None or len(names) == 1 or cells != rows[header]:
                yield record
        if record and len(sample) > 3 and _is_total(record, sample):
            raise PlaitError(
                f"{source}, line {record.line} looks like a row of totals, which is no example. "
                "Remove it or, if it is one, move it up."
            )
        if reading.keeps_blanks and separator:  # a sheet's last rows may only have a colour
            yield from (Record(line, []) for line in empty_lines)

    return Table(names, checked(), header is not None, decimal_comma=separator == ";")
