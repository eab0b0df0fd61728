"""From a table's records to checked rows."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from plait.console import say
from plait.contract.rows import Row, Target
from plait.errors import PlaitError, require
from plait.sources.columns import choose_columns
from plait.sources.json_records import as_text
from plait.sources.table import Reading, Record, Table, is_number, peek

_WIDE_NUMBERS = str.maketrans("０１２３４５６７８９．－＋−", "0123456789.-+-")


class Layout(NamedTuple):
    columns: dict[str, str]  # the name of the column in each role
    header: bool | None


class Entry(NamedTuple):
    row: Row
    where: str  # file and line, for messages
    layout: Layout
    continues: bool = False  # the next entry is more of the same row


class MissingLabel(PlaitError):
    pass


def entries_of(source: str, table: Table, reading: Reading) -> Iterator[Entry]:
    named = table.names == ["text"]  # nothing to work out, so standard input is not kept waiting
    sample, records = ([], table.records) if named else peek(table.records)
    if not named and not sample:
        return
    columns = choose_columns(source, table, sample, reading)
    layout = Layout({role: table.names[column] for role, column in columns.items()}, table.header)
    inside = False  # of a line that comes in parts
    blank, unsaid = "", not reading.needs_label
    for record in records:
        where = f"{source}, {table.unit} {record.line}"
        cells = {
            role: record.cells[column] if column < len(record.cells) else None
            for role, column in columns.items()
        }
        blank = blank or (f"{source}, line {record.gap}" if record.gap else "")
        if not (inside or record.continues) and _is_empty(record, cells, reading):
            blank = blank or where
            continue
        if blank and unsaid:  # or answers would be pasted beside the wrong inputs
            say(f"{blank} is blank. Blank lines are skipped.")
            unsaid = False
        inside = record.continues
        yield Entry(_row(where, cells, table, reading, record.follows), where, layout, inside)


def joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """One entry for each row, however long."""
    parts: list[str] = []
    for entry in entries:
        parts.append(entry.row.text)
        if not entry.continues:
            yield entry._replace(row=entry.row._replace(text="".join(parts)))
            parts = []


def _is_empty(record: Record, cells: dict[str, Any], reading: Reading) -> bool:
    # With nothing to learn from it, a blank text is skipped. With a label, it is still a row.
    pretraining = reading.target is Target.NONE and reading.needs_label
    considered = cells.values() if pretraining else record.cells
    return not any(as_text(cell).strip() for cell in considered if cell != [])


def _row(where: str, cells: dict[str, Any], table: Table, reading: Reading, follows: bool) -> Row:
    label = cells.get("label")
    if reading.target is Target.TAGS or isinstance(cells["text"], list):
        if not (isinstance(cells["text"], list) or reading.needs_label):
            return Row(_text(where, cells["text"], "text"))
        return _tagged_row(where, cells["text"], label, reading)
    pair = _text(where, cells["text_pair"], "second text") if "text_pair" in cells else None
    label = None if label is None else _text(where, label, "label").strip()
    if reading.target is not Target.NONE and reading.needs_label:
        if not label:
            raise MissingLabel(f"{where}: the label is missing. Add it, or remove the row.")
        if reading.target is Target.NUMBER:
            label = _number(where, label, table.decimal_comma)
    return Row(_text(where, cells["text"], "text"), pair, label or None, follows=follows)


def _text(where: str, value: Any, role: str) -> str:
    if value is None:
        raise PlaitError(f"{where}: the {role} is missing. Add it, or remove the row.")
    if isinstance(value, list | dict | bytes):
        raise PlaitError(
            f"{where}: the {role} is a {type(value).__name__}, not a single string or number. "
            "Choose other columns with data.text and data.label."
        )
    if isinstance(value, float) and math.isnan(value):
        return ""
    text = as_text(value)
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise PlaitError(f"{where}: the {role} holds half of a \\u surrogate pair. Remove it.")
    return text


def _number(where: str, label: str, decimal_comma: bool) -> str:
    label = label.translate(_WIDE_NUMBERS)
    if not is_number(label) or ("," in label and not decimal_comma):
        raise PlaitError(f"{where}: {label!r} is not a number. Write it like 1234.5.")
    label = label.replace(",", ".")
    require(abs(float(label)) < 1e18, f"{where}: {label} is too large a target. Rescale it.")
    return label


def _tagged_row(where: str, text: Any, label: Any, reading: Reading) -> Row:
    def items(value: Any, role: str) -> list[str]:
        listed = value if isinstance(value, list) else _text(where, value, role).split()
        return [_text(where, each, role) for each in listed]

    words = items(text, "word")
    if reading.target is Target.NONE or not reading.needs_label:
        return Row(" ".join(words), words=words)
    require(
        reading.target is Target.TAGS,
        f"{where}: the text is a list of words. Use a task that tags words, or set data.text.",
    )
    if label is None or (isinstance(label, list) and None in label):
        raise MissingLabel(f"{where}: a tag is missing. Give every word one.")
    tags = [tag.strip() for tag in items(label, "tag")]
    require(
        len(words) == len(tags) and all(tags),
        f"{where}: {len(words)} words but {sum(map(bool, tags))} tags. Give every word one tag.",
    )
    return Row(" ".join(words), words=words, tags=tags)
