"""What `predict` and `encode` are given in Python, as rows of the task's fields."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait.contract.field import Fields
from plait.contract.rows import Row
from plait.contract.texts import TEXTS
from plait.errors import listing, require
from plait.sources.entries import parse_cells
from plait.sources.memory import is_table, plain

Inputs = Any
"""A text; texts, pairs or dicts of fields, in any ordered iterable; or a table."""


def input_names(fields: Fields, required: bool = False) -> list[str]:
    """The fields that a prediction is made from, or only those that it cannot do without."""
    return [
        name
        for name, each in fields.items()
        if not (each.is_target or (required and each.optional))
    ]


def by_own_names(columns: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """`text` and `text_pair` stand for any model's first two inputs, whatever it calls them."""
    own = dict(zip(TEXTS, input_names(fields), strict=False)) if "text" not in fields else {}
    return {own.get(name, name): each for name, each in columns.items() if each is not None}


def row_of(cells: Sequence[Any], fields: Fields, where: str) -> Row:
    """A row from a cell for each of its first inputs, in the task's order."""
    names = input_names(fields)
    taken = "one text, not a pair" if len(names) == 1 else f"only {listing(names)}"
    require(len(cells) <= len(names), f"{where}: this model takes {taken}.")
    return Row(fields, parse_cells(where, fields, dict(zip(names, cells, strict=False)))[0])


def is_pair(value: Any) -> bool:
    return _is_texts(value) and len(value) == 2


def _is_texts(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple | np.ndarray) else ()
    return len(parts) > 1 and all(isinstance(part, str) for part in parts)


def is_for_columns(inputs: Any, fields: Fields) -> bool:
    """Whether its inputs have to be found among its columns, as those of a file are."""
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else None
    first = first._asdict() if hasattr(first, "_asdict") else first  # type: ignore[union-attr]
    is_records = isinstance(first, Mapping) and not set(first) <= set(input_names(fields))
    return is_records or is_table(inputs)


def _is_missing(value: Any) -> bool:
    """A dict is a table's row, which is missing if it is blank too."""
    if isinstance(value, Mapping):
        cells = [each.strip() if isinstance(each, str) else plain(each) for each in value.values()]
        return bool(cells) and all(each in (None, "") for each in cells)
    return not isinstance(value, Iterable) and plain(value) is None


def rows_of(inputs: Inputs, fields: Fields) -> Iterator[Row]:
    """A missing value, such as None, gives a row with no values."""
    kind, names = type(inputs).__name__, input_names(fields)
    # Iterating over most tables gives the names of their columns.
    require(not is_table(inputs), f"Give a list of inputs, not a whole {kind}.")
    require(
        not isinstance(inputs, set | frozenset),
        f"A {kind} has no order by which to match the answers to the texts. Give a list.",
    )
    require(isinstance(inputs, Iterable), f"Give a text, a list or a table, not a {kind}.")
    for number, each in enumerate([inputs] if isinstance(inputs, str) else inputs, 1):
        if _is_missing(each):
            yield Row(fields, {})
            continue
        where = f"Input {number}"
        if hasattr(each, "_asdict") and set(each._asdict()) <= set(names):  # as from itertuples
            each = each._asdict()
        if isinstance(each, Mapping) and names[0] in each and set(each) <= set(names):
            yield Row(fields, parse_cells(where, fields, dict(each))[0])
            continue
        if fields[names[0]].per_word and isinstance(each, list | np.ndarray):  # a sentence's words
            yield row_of([list(each)], fields, where)
            continue
        require(
            isinstance(each, str) or _is_texts(each),
            f"{each!r} is neither a string, nor a pair of strings, nor a dict of {listing(names)}.",
        )
        yield row_of([each] if isinstance(each, str) else list(each), fields, where)
