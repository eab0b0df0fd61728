"""The reader for each kind of file."""

import datetime
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from plait.errors import PlaitError, counted, listing, require, require_choice
from plait.sources.decoding import STANDARD_INPUT, fragments, kind_of, lines
from plait.sources.delimited import read_delimited
from plait.sources.json_records import read_json_records
from plait.sources.reading import Reading
from plait.sources.table import Record, Table, filled, table_from_grid


def read_table(path: Path, reading: Reading) -> Table:
    kind = kind_of(path)
    require(
        kind not in FOREIGN,
        f"{path} is a {kind} file, which Plait does not read. "
        f"Unpack it or save it as one of {', '.join(READERS)}.",
    )
    return READERS.get(kind, read_text)(path, reading)


def read_text(path: Path, reading: Reading) -> Table:
    """A text on each line. Spreadsheets and corpora save tables as .txt too."""
    if path is not STANDARD_INPUT:
        filled_lines = filter(str.strip, fragments(path, reading.data.encoding))
        first, *others = list(itertools.islice(filled_lines, 20)) or [""]
        labelled = reading.with_targets
        if reading.per_word:
            in_columns = others[3:] and {len(line.split()) for line in others} in ({2}, {3}, {4})
            if labelled or "\t" in first or in_columns:
                return read_conll(path, reading)
        cells, places = first.split("\t"), reading.remembered.values()
        # A model that trained on a table with no header must not be shown the labels as text.
        as_trained = places and not reading.remembers_names and len(cells) > len(places)
        # Nor may any labelled model be shown a column of ids.
        tabbed = others and {line.count("\t") for line in others} == {len(cells) - 1} != {0}
        single = reading.targets and len(reading.remembered) == 1
        table = as_trained or (cells[1:] and reading.recognised(cells)) or (tabbed and single)
        described = any(reading.data.columns.values()) or reading.data.delimiter
        if labelled or table or described or reading.data.header:
            return read_delimited(path, reading)

    def records() -> Iterator[Record]:
        number, follows = 1, False
        for part in _last_line_ended(fragments(path, reading.data.encoding)):
            ended = part[-1] in "\r\n"
            if number > 1 or not _is_trained_header(path, part, reading):
                yield Record(number, [part.rstrip("\r\n")], follows, continues=not ended)
            number, follows = number + ended, bool(part.strip())

    return Table(["text"], records())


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


def read_excel(path: Path, reading: Reading) -> Table:
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(path, read_only=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise PlaitError(f"{path} is not an Excel workbook ({error}). Save it again.") from None

    def grid(name: str) -> Iterator[Record]:
        for sheet in (book[name], formulas[name]):
            sheet.reset_dimensions()  # some writers record the wrong size
        rows = zip(book[name].values, formulas[name].values, strict=True)
        for number, (values, typed) in enumerate(rows, 1):
            # Text such as "=1+1" is kept as a formula with no value by writers other than Excel.
            cells = [
                each if each is not None else raw for each, raw in zip(values, typed, strict=True)
            ]
            yield Record(number, [_shown(cell) for cell in cells])

    def has_header(name: str) -> bool:
        return any(reading.recognised(each.cells) > 1 for each in itertools.islice(grid(name), 10))

    visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    used = [name for name in visible if any(any(record.cells) for record in grid(name))]
    if any(map(has_header, used)):  # beside such a table, a sheet of one column holds notes
        used = [name for name in used if any(filled(record.cells) > 1 for record in grid(name))]
    if reading.data.sheet is not None:
        require_choice("data.sheet", reading.data.sheet, book.sheetnames)
        used = [reading.data.sheet]
    require(len(used) < 2, f"{path} has the sheets {listing(used)}. Choose with data.sheet=NAME.")
    return table_from_grid(str(path), grid(used[0]) if used else iter([]), reading)


def _shown(value: Any) -> str:
    """A cell as a spreadsheet shows it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, str):  # Excel stores a carriage return as _x000D_
        return value.replace("_x000D_", "\r")
    return "" if value is None else str(value)


def read_parquet(path: Path, reading: Reading) -> Table:
    import pyarrow.parquet

    def batches() -> Iterator[Any]:
        try:
            file = pyarrow.parquet.ParquetFile(path)
            yield file.schema_arrow
            yield from file.iter_batches(1000)
        except (pyarrow.ArrowException, OSError) as error:
            raise PlaitError(f"{path} is not a whole Parquet file ({error}).") from None

    parts = batches()
    schema = next(parts)
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    rows = (row for batch in parts for row in batch.to_pylist())
    return table_from_dicts(schema.names, rows, described.get("info", {}).get("features", {}))


def table_from_dicts(
    names: list[str], rows: Iterable[dict[str, Any]], features: dict[str, Any]
) -> Table:
    """A table from typed rows. Classes that `datasets` has numbered get their names back."""
    described = [features.get(name) for name in names]
    inner: list[Any] = [
        each.get("feature", each) if isinstance(each, dict) else {} for each in described
    ]
    classes = [each.get("names") if isinstance(each, dict) else None for each in inner]

    def named(value: Any, known: list[str] | None) -> Any:
        if not known or value is None:
            return value
        if isinstance(value, list):
            return [named(each, known) for each in value]
        return known[value] if value >= 0 else None

    def records() -> Iterator[Record]:
        for number, row in enumerate(rows, 1):
            pairs = zip(names, classes, strict=True)
            yield Record(number, [named(row.get(name), known) for name, known in pairs])

    return Table(names, records(), unit="row")


READERS: dict[str, Callable[[Path, Reading], Table]] = {
    ".txt": read_text,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json_records,
    ".ndjson": read_json_records,
    ".json": read_json_records,
    ".parquet": read_parquet,
    ".xlsx": read_excel,
    ".conll": read_conll,
}
FOREIGN = (".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst")
