"""CSV files in which users' text stays text, even in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plait.files import write_text

_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


def _cell(value: Any) -> Any:
    """A spreadsheet would take text that starts with one of these for a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky and not _NUMBER.fullmatch(value) else value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    # Excel reads Chinese only after a byte-order mark, which other readers would rather not have.
    mark = "" if text.getvalue().isascii() else "\ufeff"
    write_text(path, mark + text.getvalue())
