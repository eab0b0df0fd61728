"""CSV files in which users' text stays text, even in a spreadsheet."""

import codecs
import csv
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plait.files import replacing

_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


def _cell(value: Any) -> Any:
    """A spreadsheet would take text that starts with one of these for a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky and not _NUMBER.fullmatch(value) else value


def write_csv(
    path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]], delimiter: str = ","
) -> None:
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as text,
        replacing(path) as file,
    ):
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
        text.seek(0)
        # Excel reads Chinese only after a byte-order mark, which other readers would rather lack.
        if not all(map(str.isascii, text)):
            file.write(codecs.BOM_UTF8)
        text.seek(0)
        file.writelines(line.encode() for line in text)
