"""CSV and TSV: which character separates the fields, and whether quotes are quoting."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from plait.errors import PlaitError, require
from plait.sources.decoding import CELL_LIMIT, kind_of, lines, too_long
from plait.sources.reading import Reading
from plait.sources.table import SAMPLE_ROWS, Record, Table, filled, find_header, table_from_grid

SEPARATORS = "\t,;|"
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


def read_delimited(path: Path, reading: Reading) -> Table:
    csv.field_size_limit(CELL_LIMIT)
    head = list(itertools.islice(lines(path, reading.data.encoding), SAMPLE_ROWS))
    declared = re.fullmatch(r"sep=(.)\s*", head[0]) if head else None  # Excel's hint
    skipped = 1 if declared else 0

    def body() -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(lines(path, reading.data.encoding), 1), skipped, None)

    separator = reading.data.delimiter or (declared[1] if declared else None)
    separator = separator or _find_separator(path, head, reading)
    if separator == "\t":
        uniform, quoted = survey_tabs(line for _, line in body())
        if uniform or not _is_quoted_table(path, body()):
            return table_from_grid(
                str(path), _split_tabs(body(), uniform and quoted), reading, "\t"
            )
    # "text, label" was typed by hand, and the spaces after its commas are not part of any text.
    first = (
        next((line for line in head[skipped:] if separator in line), "").rstrip().split(separator)
    )
    spaced = reading.recognised(first) > 0 and len(first) > 1
    spaced = spaced and all(cell[:1] == " " for cell in first[1:])
    return table_from_grid(str(path), _parse(path, body(), separator, spaced), reading, separator)


def _find_separator(path: Path, head: list[str], reading: Reading) -> str:
    usual = "\t" if kind_of(path) in (".tsv", ".txt") else ","
    named: dict[str, int] = {}
    regular: dict[str, float] = {}
    for separator in SEPARATORS:
        tabs = separator == "\t"
        try:
            rows = list(filter(filled, csv.reader(head, delimiter=separator)))
        except csv.Error:
            continue
        # Tabs may come with real quotes or with stray ones: take whichever reading is tidier.
        for grid in [rows, [line.split("\t") for line in head if line.strip()]][: 1 + tabs]:
            header = find_header(grid, reading)
            if header is not None and (known := reading.recognised(grid[header])):
                # Among equals, the split that finds most columns in the header is the real one.
                named[separator] = known * 1000 + len(grid[header])
            for width, count in Counter(map(len, grid)).most_common(1):
                if width > 1:
                    regular[separator] = max(regular.get(separator, 0), count / len(grid))
    if named:
        return max(named, key=lambda separator: (named[separator], separator == usual))
    best = [each for each, share in regular.items() if share == max(regular.values()) > 0.5]
    if "\t" in best or not best or (kind_of(path) == ".tsv" and not reading.with_targets):
        return "\t" if best else usual
    require(
        len(best) == 1,
        f"{path}, line 1: both {' and '.join(map(repr, best))} could separate the columns. "
        f"Add a header line, or choose with data.delimiter='{best[-1]}'.",
    )
    return best[0]


def survey_tabs(text: Iterable[str]) -> tuple[bool, bool]:
    """Whether every line has as many fields as the first, and whether a CSV writer quoted them.

    A writer puts quotes only around whole fields, and doubles those inside. It quotes the fields
    that need it, or all of a column. Anything else is text that happens to hold quotes.
    """
    tabs, balanced, needed = None, True, False
    always: list[bool] = []  # for each column, whether all its cells so far were quoted
    for line in text:
        if not line.strip() or (tabs is None and "\t" not in line and line[0] != '"'):
            continue  # an empty row, or a title
        cells = line.rstrip("\r\n").split("\t")
        if tabs is None:
            tabs, always = len(cells), [True] * len(cells)
        elif len(cells) != tabs:
            return False, False
        if balanced:
            marked = [cell for cell in cells if '"' in cell]
            balanced = all(_QUOTED.fullmatch(cell) for cell in marked)
            needed = needed or any('""' in cell or "," in cell for cell in marked)
            always = [was and cell[:1] == '"' for was, cell in zip(always, cells, strict=True)]
    return True, balanced and (needed or any(always))


def _is_quoted_table(path: Path, body: Iterable[tuple[int, str]]) -> bool:
    try:
        for _ in _parse(path, body, "\t"):
            pass
    except PlaitError:
        return False
    return True


def _split_tabs(body: Iterable[tuple[int, str]], unquote: bool) -> Iterator[Record]:
    for number, line in body:
        cells = line.rstrip("\r\n").split("\t")
        yield Record(number, unquoted(cells) if unquote else cells)


def unquoted(cells: list[str]) -> list[str]:
    return [cell[1:-1].replace('""', '"') if cell[:1] == '"' else cell for cell in cells]


def _parse(
    path: Path, body: Iterable[tuple[int, str]], separator: str, spaced: bool = False
) -> Iterator[Record]:
    taken: list[int] = []  # the numbers of the lines in the current row

    def feed() -> Iterator[str]:
        for number, line in body:
            taken.append(number)
            yield line

    try:
        for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=spaced):
            yield Record(taken[0], cells)
            taken.clear()
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{path}, line {taken[0]}") from None
        raise PlaitError(
            f"{path}, line {taken[0]}: a quote opens a field but does not close it. Put quotes "
            'around the whole text, and write each quote inside it twice ("").'
        ) from None
