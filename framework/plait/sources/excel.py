"""Excel workbooks."""

import datetime
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.errors import PlaitError, listing, require, require_choice
from plait.sources.reading import Reading
from plait.sources.table import Record, Table, filled, table_from_grid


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
