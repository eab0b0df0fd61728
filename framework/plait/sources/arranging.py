"""Showing a table's columns to a task that arranges them itself."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from plait.contract.arranger import Column
from plait.contract.column_names import simplify
from plait.contract.field import as_text
from plait.contract.saved_lists import saved_list
from plait.errors import PlaitError
from plait.sources.columns import Columns, named_columns
from plait.sources.reading import Reading
from plait.sources.spare_columns import could_be_label, could_be_text, is_bookkeeping, is_index
from plait.sources.table import Record, Table, is_number
from plait.sources.unseen_header import refuse_unseen_header


def arranged_columns(
    source: str, table: Table, sample: Sequence[Record], reading: Reading
) -> tuple[Columns, str]:
    """The position of each field's columns, and what the task makes of such a table."""
    titles = ["text", "label"] if table.is_arranged else table.names
    columns = [
        _described(place, title, [record.cell(place) for record in sample])
        for place, title in enumerate(titles)
    ]
    if table.header and reading.data.header is None:
        _refuse_label_as_header(source, columns, reading)
    named = named_columns(source, table, sample, reading)
    try:
        found, shape = _arranged(columns, named, reading)
    except PlaitError as error:
        advice = ""
        if table.header is False:
            advice = " No header was recognised: if there is one, set data.header=true."
        raise PlaitError(f"{source}: {error}{advice}") from None
    if named and not reading.chosen():
        # Training's columns will not do for a file that says more, such as which pairs are wrong.
        with suppress(PlaitError):
            unaided, other_shape = _arranged(columns, {}, reading)
            if _places(unaided) > _places(found):
                found, shape = unaided, other_shape
    if table.header is False and reading.data.header is None:
        cells = {name: list(columns[n].cells) for name, n in found.items() if isinstance(n, int)}
        refuse_unseen_header(f"{source}, line {sample[0].line}", cells, reading)
    return found, shape


def _arranged(columns: Sequence[Column], named: Columns, reading: Reading) -> tuple[Columns, str]:
    assert reading.arranger
    chosen = {name: [columns[n] for n in _listed(own)] for name, own in named.items()}
    others = [each for each in columns if each.place not in _places(named)]
    shape, found = reading.arranger.arrange(chosen, others)
    places: Columns = {
        name: own.place if isinstance(own, Column) else [each.place for each in own]
        for name, own in found.items()
    }
    return {name: places[name] for name in reading.fields if name in places}, shape


def _listed(places: int | list[int]) -> list[int]:
    return places if isinstance(places, list) else [places]


def _places(columns: Columns) -> set[int]:
    return {place for own in columns.values() for place in _listed(own)}


def _refuse_label_as_header(source: str, columns: Sequence[Column], reading: Reading) -> None:
    """A label such as `positive` may be a field's name as well."""
    known = [each for each in columns if reading.recognised([each.title])]
    if len(known) == 1 and known[0].kind == "label" and known[0].title in known[0].cells:
        raise PlaitError(
            f"{source}: the first {known[0].title!r} could be a column's name or a label. Say "
            "whether its line is a header with data.header=true or data.header=false."
        )


def _described(place: int, title: str, cells: Sequence[Any]) -> Column:
    return Column(place, title, simplify(title), _kind(title, cells), list(map(as_text, cells)))


def _kind(title: str, cells: Sequence[Any]) -> str:
    """A cell that lists several values is judged by the first."""
    lists = [saved_list(each) if isinstance(each, str) else each for each in cells]
    firsts = [
        next(iter(listed), None) if isinstance(listed, list) else cell
        for cell, listed in zip(cells, lists, strict=True)
    ]
    filled = [text for text in map(as_text, firsts) if text.strip()]
    if not filled:
        return "empty"
    if is_index(simplify(title)) or is_bookkeeping(title, filled):
        return "index"
    if any(isinstance(each, dict) for each in firsts):
        return "other"
    if all(map(is_number, filled)):
        return "number"
    if could_be_label(filled):
        return "label"
    return "text" if could_be_text(filled) else "other"
