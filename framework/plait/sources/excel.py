"""Excel workbooks."""

import datetime
import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.errors import PlaitError, listing, require, require_choice
from plait.sources.reading import Reading
from plait.sources.table import Record, Table, filled, table_from_grid

ERRORS = {
    *("#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    "#ERROR!",
}


class Unevaluated(str):
    """A workbook's error, or a formula whose value was not saved with it."""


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
        rows = zip(book[name].rows, formulas[name].values, strict=True)
        for number, (cells, typed) in enumerate(rows, 1):
            yield Record(number, [_content(*each) for each in zip(cells, typed, strict=True)])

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


def _content(cell: Any, typed: Any) -> str:
    if cell.data_type == "e":
        return Unevaluated(_shown(cell.value))
    # A formula whose result is the empty text has no value either, but it has a type.
    if cell.value is None and typed is not None and cell.data_type != "str":
        return Unevaluated(_shown(getattr(typed, "text", typed)))
    return _shown(cell.value)


def require_evaluated(where: str, cells: dict[str, Any], reading: Reading) -> None:
    """Refuse a formula with no value, and an error, which a CSV file keeps as a label."""
    for name, cell in cells.items():
        is_target = reading.fields[name].is_target
        values = list(cell.values()) if isinstance(cell, dict) else cell
        for value in values if isinstance(values, list) else [values]:
            is_unevaluated = isinstance(value, Unevaluated)
            if (is_unevaluated or is_target) and isinstance(value, str) and value.strip() in ERRORS:
                other = f"leave such rows out with 'data.unlabelled={value}'"
                raise PlaitError(
                    f"{where}: the {name} is {value}, a spreadsheet's error. Correct it, or "
                    f"{other if is_target else 'remove the row'}."
                )
            # Writers other than Excel keep a text like "=) thanks" as a formula with no value.
            if is_unevaluated and (is_target or re.search(r"\b[A-Z]{1,3}\$?\d", value)):
                raise PlaitError(
                    f"{where}: the {name} is the formula {value}, and the file lacks its value. "
                    "Open the file in a spreadsheet program, and save it again."
                )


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
