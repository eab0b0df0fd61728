"""Tables that a Python program holds: a DataFrame, a Dataset, a dict of columns, or records."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from plait.errors import listing, require
from plait.sources.parquet import table_from_dicts
from plait.sources.table import Record, Table


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or any(hasattr(data, n) for n in ("columns", "column_names"))


def is_data_set(data: Any) -> bool:
    """Whether it is a `datasets.Dataset`, which is not imported to find out."""
    return hasattr(data, "features") and hasattr(data, "with_format")


def table_of(data: Any) -> Table:
    """Its cells are those that a file would give: strings, numbers, lists, dicts and None."""
    if is_data_set(data):
        features = data.features.to_dict()
        return table_from_dicts(list(features), data.with_format(None), features)
    names, rows = _names_and_rows(data)
    records = (Record(number, list(map(plain, row))) for number, row in enumerate(rows, 1))
    return Table(list(map(str, names)), records, unit="row")


def _names_and_rows(data: Any) -> tuple[Iterable[Any], Iterable[Iterable[Any]]]:
    if hasattr(data, "itertuples"):  # pandas
        return data.columns, data.itertuples(index=False, name=None)
    if hasattr(data, "to_pydict"):  # Arrow
        data = data.to_pydict()
    elif hasattr(data, "iter_rows"):  # Polars
        return data.columns, data.iter_rows()
    if isinstance(data, Mapping):
        return data, _rows_of_columns(data)
    require(
        isinstance(data, Iterable) and not isinstance(data, str | set | frozenset),
        f"A {type(data).__name__} is no table. Give a DataFrame, a Dataset, a dict of columns or a "
        "list of dicts.",
    )
    records = [_as_record(each) for each in data]
    names = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    return names, ([record.get(name) for name in names] for record in records)


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterator[Iterable[Any]]:
    require(
        not any(map(is_table, columns.values())),
        f"This holds the tables {listing(columns)}. Give one of them.",
    )
    if not any(map(_is_column, columns.values())):  # one record
        return iter([columns.values()])
    lengths = {name: len(each) if _is_column(each) else 1 for name, each in columns.items()}
    require(
        len(set(lengths.values())) == 1 and all(map(_is_column, columns.values())),
        "Each column must be a list, and all of one length. These have "
        f"{listing(f'{name}: {length:,}' for name, length in lengths.items())}.",
    )
    return zip(*columns.values(), strict=True)


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _as_record(value: Any) -> Mapping[Any, Any]:
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Mapping):
        return value
    return dict(enumerate(value)) if _is_column(value) else {"text": value}


def plain(value: Any) -> Any:
    """None for any library's missing value, and Python's own types for the rest."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set):
        return list(map(plain, sorted(value) if isinstance(value, set) else value))
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    require(not isinstance(value, bytes), "A cell holds bytes. Decode it to a string.")
    return value if isinstance(value, str | int | float) else str(value)
