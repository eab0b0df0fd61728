"""Columns that a file has without listing them: in its folders' names, and inside its cells."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from plait.contract.column_names import simplify
from plait.sources.table import Record, Table

Getter = Callable[[Sequence[Any]], Any]  # from a record's cells to one more


def partitions_of(path: Path) -> dict[str, str | None]:
    """The values in the folders just above a file, as Hive and Spark write `label=good/`."""
    folders = itertools.takewhile(lambda each: "=" in each.name, path.absolute().parents)
    pairs = [each.name.split("=", 1) for each in folders][::-1]
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
    }


def with_partitions(table: Table, path: Path) -> Table:
    def constant(value: str | None) -> Getter:
        return lambda _: value

    own = set(map(simplify, table.names))
    found = {name: each for name, each in partitions_of(path).items() if simplify(name) not in own}
    return with_columns(table, {name: constant(each) for name, each in found.items()})


def nested_columns(table: Table, sample: Sequence[Record]) -> dict[str, Getter]:
    """The members of cells that hold objects, by names such as `translation.en`."""
    found: dict[str, Getter] = {}
    for record in sample:
        for column, (name, cell) in enumerate(zip(table.names, record.cells, strict=False)):
            for keys in _ways_into(cell):
                found[".".join([name, *keys])] = partial(_member, column, keys)
    return {name: getter for name, getter in found.items() if name not in table.names}


def _ways_into(value: Any) -> Iterator[list[str]]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield [key]
        yield from ([key, *rest] for rest in _ways_into(inner))


def _member(column: int, keys: list[str], cells: Sequence[Any]) -> Any:
    value = cells[column]
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def with_columns(table: Table, getters: dict[str, Getter]) -> Table:
    width = len(table.names)

    def widened(record: Record) -> Record:
        cells = [record.cell(column) for column in range(width)]
        return record._replace(cells=cells + [getter(cells) for getter in getters.values()])

    if not getters:
        return table
    return replace(table, names=[*table.names, *getters], records=map(widened, table.records))
