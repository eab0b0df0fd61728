"""From a table's records to checked rows."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from plait.console import say
from plait.contract.column_names import simplify
from plait.contract.field import Cell, Field, Fields, as_text
from plait.contract.rows import Row
from plait.contract.saved_lists import saved_list
from plait.errors import PlaitError, listing, require
from plait.sources.added_columns import nested_columns, with_columns
from plait.sources.arranging import arranged_columns
from plait.sources.columns import choose_columns
from plait.sources.excel import require_evaluated
from plait.sources.reading import Reading
from plait.sources.table import Numeral, Record, Table, Unlabelled, peek, without_zero_fraction
from plait.sources.word_rows import by_sentence, with_usual_names


class Layout(NamedTuple):
    columns: dict[str, str | list[str]]  # the name of each field's column, or of its several
    header: bool | None
    unused: list[str]  # the names of the other columns
    form: str
    source: str
    shape: str = ""  # what a task's arranger took it for


class Entry(NamedTuple):
    row: Row
    where: str  # file and line, for messages
    layout: Layout
    continues: bool = False  # the next entry is more of the same row
    notes: Sequence[str] = ()  # what its fields want counted in the summary
    kept: Mapping[str, Any] = {}  # the cells of the reading's `keep`


class MissingValue(PlaitError):
    pass


def entries_of(source: str, table: Table, reading: Reading) -> Iterator[Entry]:
    # With nothing to work out, standard input is not kept waiting.
    named = table.names == ["text"] and not reading.arranger
    sample, table = ([], table) if named else _peeked(table)
    if not named and not sample:
        return
    nested, named_columns = nested_columns(table, sample), set(map(simplify, reading.named_columns))
    if wanted := {name: nested[name] for name in nested if simplify(name) in named_columns}:
        sample, table = _peeked(with_columns(table, wanted))
    may_hold_words = sample and (reading.per_word or table.has_word_rows)
    if may_hold_words:
        table = with_usual_names(source, table, sample, reading)
    if reading.arranger:
        columns, shape = arranged_columns(source, table, sample, reading)
    else:
        columns, shape = choose_columns(source, table, sample, reading), ""
    if may_hold_words and (sentences := by_sentence(source, table, sample, columns, reading)):
        sample, table = _peeked(sentences)
    columns = {
        name: column
        for name, column in columns.items()
        if reading.is_required(name) or reading.fields[name].optional
    }
    titles = {
        name: [table.names[n] for n in column] if isinstance(column, list) else table.names[column]
        for name, column in columns.items()
    }
    unused = _unused(table, columns, nested)
    layout = Layout(titles, table.header, unused, table.form, source, shape)
    parsers = {
        name: reading.fields[name].suited_to([_cell(table, each, column) for each in sample])
        for name, column in columns.items()
    }
    carried = _carried(source, table, reading)
    inside = False  # of a line that comes in parts
    blank, unsaid = "", not reading.needs_targets
    for record in table.records:
        where = record.place or f"{source}, {table.unit} {record.line}"
        cells = {name: _cell(table, record, column) for name, column in columns.items()}
        kept = {name: _as_saved(record.cell(column)) for name, column in carried.items()}
        if reading.keeps_blanks:
            nothing = Entry(Row(reading.fields, {}), where, layout, kept=dict.fromkeys(kept))
            yield from [nothing] * record.gaps
            if not (inside or record.continues or any(map(_has_content, cells.values()))):
                yield nothing._replace(kept=kept)
                continue
        elif record.gap:
            blank = blank or f"{source}, line {record.gap}"
        if not (inside or record.continues) and _is_empty(record, cells, reading):
            blank = blank or where
            continue
        if reading.with_targets and (reason := _lack_of_label(cells, reading)):
            reading.left_out[reason] += 1
            continue
        if table.header is not None and not reading.is_version_1:  # a grid, as spreadsheets save
            require_evaluated(where, cells, reading)
        if blank and unsaid:  # or answers would be pasted beside the wrong inputs
            say(f"{blank} is blank. Blank lines are skipped.")
            unsaid = False
        inside = record.continues
        values, notes = parse_cells(
            where,
            parsers,
            cells,
            reading.with_targets,
            table.decimal_comma,
            not reading.is_version_1,
        )
        for own in reading.arranger.rows(values) if reading.arranger else [values]:
            yield Entry(
                Row(reading.fields, own, 0, record.follows), where, layout, inside, notes, kept
            )


def _carried(source: str, table: Table, reading: Reading) -> dict[str, int]:
    """The title and the position of each column that is to be kept."""
    carried: dict[str, int] = {}
    for name in reading.keep:
        exact = [n for n, each in enumerate(table.names) if name in (each, "*")]
        found = exact or [
            n for n, each in enumerate(table.names) if simplify(each) == simplify(name)
        ]
        require(
            len(found) == 1 or name == "*",
            f"{source} has {len(found) or 'no'} columns called {name}, so that cannot be kept. "
            f"Its columns are {listing(table.names, 40)}.",
        )
        for place in found:
            title = table.names[place]
            is_taken = not title or carried.get(title, place) != place
            carried[f"{title or 'column'}_{place}" if is_taken else title] = place
    return carried


def _as_saved(cell: Any) -> Any:
    if isinstance(cell, Numeral):
        return json.loads(cell)
    if isinstance(cell, dict):
        return {key: _as_saved(each) for key, each in cell.items()}
    return list(map(_as_saved, cell)) if isinstance(cell, list) else cell


def _has_content(cell: Any) -> bool:
    return bool(cell) if isinstance(cell, list) else not _is_blank(cell)


def _peeked(table: Table) -> tuple[list[Record], Table]:
    sample, records = peek(table.records)
    return sample, replace(table, records=records)


def _unused(table: Table, columns: dict[str, Any], nested: Iterable[str]) -> list[str]:
    """Of a column that is used in part, the other parts."""
    used = [n for each in columns.values() for n in (each if isinstance(each, list) else [each])]
    used += table.markers
    taken = [table.names[n] for n in used]
    opened = {name[: dot.start()] for name in taken for dot in re.finditer(r"\.", name)}
    others = [name or str(n) for n, name in enumerate(table.names) if n not in used]
    others += [name for name in nested if name.rpartition(".")[0] in opened and name not in taken]
    return [name for name in others if name not in opened]


def _cell(table: Table, record: Record, column: int | list[int]) -> Any:
    if isinstance(column, list):
        titles = [table.names[each] for each in column]
        if len(set(titles)) < len(titles):
            titles = [f"{title} {place}" for title, place in zip(titles, column, strict=True)]
        return dict(zip(titles, map(record.cell, column), strict=True))
    return record.cell(column)


def _is_empty(record: Record, cells: dict[str, Any], reading: Reading) -> bool:
    # With nothing to learn from it, a blank text is skipped. With a target, it is still a row.
    pretraining = reading.needs_targets and not reading.targets
    considered = cells.values() if pretraining else record.cells
    return not any(as_text(cell).strip() for cell in considered if cell != [])


def _lack_of_label(cells: dict[str, Any], reading: Reading) -> str | None:
    for name in reading.targets:
        cell = cells.get(name)
        if isinstance(cell, Unlabelled):
            return "that the data marks as unlabelled"
        if reading.unlabelled and name in cells:
            listed = saved_list(cell) if isinstance(cell, str) else cell
            parts = listed if isinstance(listed, list) else [cell]
            mark = "" if _is_blank(cell) or not parts else as_text(parts[0]).strip()
            if len(parts) < 2 and {mark, without_zero_fraction(mark)} & reading.unlabelled:
                return f"whose {name} is {mark or 'blank'}"
    return None


def parse_cells(
    where: str,
    fields: Fields,
    cells: dict[str, Any],
    with_targets: bool = False,
    decimal_comma: bool = False,
    reads_lists: bool = True,
) -> tuple[dict[str, Any], list[str]]:
    """The value of each field that has a cell, and the notes that the fields have made."""
    values: dict[str, Any] = {}
    notes: list[str] = []
    for name, field in fields.items():
        if name in cells:
            cell = Cell(name, cells[name], values, notes, with_targets, decimal_comma, reads_lists)
            values[name] = _parse(where, field, cell)
    return values, notes


def _parse(where: str, field: Field, cell: Cell) -> Any:
    if not field.takes_blank and _is_blank(cell.value):
        if field.optional:
            cell.notes.append(f"with no {cell.name}")
            return None
        fix = "Add it, or remove the row."
        if field.is_target:
            fix = "Add it, or leave such rows out with data.unlabelled=''."
        raise MissingValue(f"{where}: the {cell.name} is missing. {fix}")
    try:
        return field.parse(cell)
    except PlaitError as error:
        raise PlaitError(f"{where}: {error} {field.advice}".rstrip()) from None
    except ValueError as error:
        raise PlaitError(f"{where}: the {cell.name} could not be read: {error}.") from None


def _is_blank(value: Any) -> bool:
    if isinstance(value, list):
        return None in value
    is_nan = value != value
    return is_nan or not as_text(value).strip()


def joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """One entry for each row, however long. Only a row of one text comes in parts."""
    parts: list[str] = []
    for entry in entries:
        if entry.continues:
            parts += entry.row.texts
        elif parts:
            text = "".join(parts + entry.row.texts)
            yield with_text(entry, text)._replace(kept=dict.fromkeys(entry.kept, text))
            parts = []
        else:
            yield entry


def with_text(entry: Entry, text: str, follows: bool | None = None) -> Entry:
    """An entry whose row has one value, with this text in place of it."""
    row = entry.row
    (name,) = row.values
    follows = row.follows if follows is None else follows
    return entry._replace(row=Row(row.fields, {name: text}, row.number, follows))
