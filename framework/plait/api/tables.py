"""A table in memory as a file in the cache, which every process of a run reads as any other."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from plait.config.overrides import as_override, split
from plait.data.cache import cached
from plait.errors import PlaitError, require
from plait.sources.memory import is_data_set, table_of
from plait.sources.shards import content_hash


@contextmanager
def with_tables(overrides: list[str], tables: Mapping[str, Any]) -> Iterator[list[str]]:
    """The overrides, and one for each split that is given. A refusal names a table's own row."""
    named, paths = dict(map(split, overrides)), {}
    for name, table in tables.items():
        if table is not None:
            require(
                not {f"data.{name}", "data.hub"} & named.keys(),
                f"The {name} data is given as an argument and among the settings. Drop one.",
            )
            is_path = isinstance(table, str | os.PathLike)
            paths[name] = table if is_path else _saved(name, table)
    try:
        yield [*overrides, *(as_override(f"data.{name}", path) for name, path in paths.items())]
    except PlaitError as error:
        message = str(error)
        for name, path in paths.items():
            if path is not tables[name]:
                message = message.replace(f"{path}, line", f"The {name} table, row")
                message = message.replace(str(path), f"The {name} table")
        if " table, row " in message:
            message += " Rows are counted from 1, whatever the table's index."
        error.args = (message,)
        raise


def _saved(name: str, table: Any) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"{name}.parquet" if is_data_set(table) else f"{name}.jsonl")
        if is_data_set(table):
            _write_parquet(table, path)
        else:
            _write_json_lines(name, table, path)

        def build(folder: Path) -> None:
            shutil.move(path, folder / path.name)

        return cached("tables", [path.name, content_hash(path)], build) / path.name


def _write_parquet(data_set: Any, path: Path) -> None:
    """With its features, so that numbered classes keep their names."""
    import pyarrow.parquet

    schema = data_set.features.arrow_schema
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in data_set.with_format("arrow").iter(1000):
            writer.write_table(batch.cast(schema))


def _write_json_lines(name: str, data: Any, path: Path) -> None:
    table = table_of(data)
    require(
        len(set(table.names)) == len(table.names),
        f"The {name} table has two columns of one name. Rename one.",
    )
    with path.open("w") as file:
        for record in table.records:
            print(json.dumps(dict(zip(table.names, record.cells, strict=True))), file=file)
