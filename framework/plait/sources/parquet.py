"""Parquet files, and the typed rows that `datasets` gives."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from plait.errors import PlaitError
from plait.sources.reading import Reading
from plait.sources.table import Record, Table, Unlabelled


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
            return [named(each, known) or None for each in value]
        return known[value] if value >= 0 else Unlabelled()

    def records() -> Iterator[Record]:
        for number, row in enumerate(rows, 1):
            pairs = zip(names, classes, strict=True)
            yield Record(number, [named(row.get(name), known) for name, known in pairs])

    return Table(names, records(), unit="row")
