"""JSON lines, and JSON files that hold an array of records."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.contract.column_names import simplify
from plait.contract.field import as_text
from plait.errors import PlaitError, require
from plait.sources.annotation_tools import annotated
from plait.sources.decoding import fragments, kind_of, lines
from plait.sources.reading import Reading
from plait.sources.table import Numeral, Record, Table, peek, table_from_grid

NESTING_LIMIT = 100
# Numbers keep their spelling: the label 1.10 is not the label 1.1.
_DECODER = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral, parse_constant=lambda _: None)
_SPACE = re.compile(r"\s*")


def read_json_records(path: Path, reading: Reading) -> Table:
    encoding = reading.data.encoding
    line = next((part for part in fragments(path, encoding) if part.strip()), "")
    first = line.strip()
    # A first line that is a whole object starts JSON lines, whatever the file is called.
    whole = first[:1] == "{" and first[-1] == "}" and line[-1] in "\r\n"
    by_line = whole or (kind_of(path) != ".json" and first[:1] != "[" and first != "{")
    values = _by_line(path, encoding) if by_line else _by_document(path, encoding)
    sample, values = peek(values)
    require(sample, f"{path} is empty. Name a file that holds records.")
    if standing := annotated(path, sample[0][1], values, reading):
        sample, values = peek(standing)
        require(sample, f"{path} holds no annotation that was accepted.")
    elif len(sample) == 1 and (inner := _wrapped(sample[0][1])):
        sample = [(sample[0][0], value) for value in inner]
        values = iter(sample)
    unit = "line"
    for name, field in reading.fields.items():
        wanted = {simplify(name), *field.names}
        if field.nested and name in reading.chosen():
            wanted = {simplify(str(reading.chosen()[name]))}
        if field.nested and (keys := _way_to(wanted, [value for _, value in sample])):
            inside = (each for _, value in values for each in _records_inside(value, keys))
            values, unit = enumerate(inside, 1), f"record of {keys[-1]} number"
            sample, values = peek(values)
    if all(isinstance(value, list) for _, value in sample):
        grid = (Record(line, [as_text(cell) for cell in value]) for line, value in values)
        return table_from_grid(str(path), grid, reading)
    objects = [_as_object(path, line, value) for line, value in sample]
    names = list({simplify(key): key for each in objects[::-1] for key in each}.values())
    known = set(map(simplify, names))

    def records() -> Iterator[Record]:
        for line, value in values:
            fields = _as_object(path, line, value)
            if "*" in reading.keep and (late := [n for n in fields if simplify(n) not in known]):
                raise PlaitError(
                    f"{path}, {unit} {line}: the first records have no {late[0]}, so '*' would "
                    "lose it. Give the first one that key, as null, or name the columns to keep."
                )
            if any(name not in fields for name in names):
                spelled = {simplify(key): each for key, each in fields.items()}
                fields = {name: fields.get(name, spelled.get(simplify(name))) for name in names}
            yield Record(line, [fields[name] for name in names])

    return Table(names, records(), unit=unit)


def _way_to(names: set[str], values: list[Any]) -> list[str] | None:
    """The keys of the lists, one inside another, that lead to objects with one of these names."""
    objects = [each for each in values if isinstance(each, dict)]
    keys = list(dict.fromkeys(key for each in objects for key in each))
    if names & set(map(simplify, keys)):
        return []
    for key in keys:
        lists = [each[key] for each in objects if isinstance(each.get(key), list)]
        rest = _way_to(names, [member for each in lists for member in each])
        if rest is not None:
            return [key, *rest]
    return None


def _records_inside(value: Any, keys: list[str]) -> Iterator[Any]:
    """Each innermost object, with the members of those around it."""
    if not (keys and isinstance(value, dict) and isinstance(value.get(keys[0]), list)):
        yield value
        return
    around = {key: each for key, each in value.items() if key != keys[0]}
    for inner in value[keys[0]]:
        yield from _records_inside(around | inner if isinstance(inner, dict) else inner, keys[1:])


def _wrapped(value: Any) -> list[Any] | None:
    """The records of a file like {"version": 1, "data": [{...}, {...}]}."""
    members = value.values() if isinstance(value, dict) else []
    lists = [each for each in members if isinstance(each, list) and each]
    if len(lists) == 1 and isinstance(lists[0][0], dict) and "text" not in value:
        return lists[0]
    return None


def _as_object(path: Path, line: int, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    require(
        isinstance(value, str),
        f'{path}, line {line}: not a JSON object. Write each record as {{"text": "..."}}.',
    )
    return {"text": value}


def _by_line(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines(path, encoding), 1):
        if text := line.strip():
            value, end = _decode(path, text, 0, number)
            require(
                text[end:] in ("", ","),
                f"{path}, line {number}: text after the JSON object. Put one object on each line.",
            )
            yield number, value


def _by_document(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """The members of an array, or a series of values that each span several lines."""
    text = re.sub(r"\r\n?", "\n", "".join(fragments(path, encoding)))

    def skip(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    position = skip(0)
    array = text.startswith("[", position)
    position, counted, line = skip(position + array), 0, 1
    while position < len(text) and not (array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        value, end = _decode(path, text, position, line)
        yield line, value
        position = skip(end)
        position = skip(position + text.startswith(",", position))
    require(
        not array or text[position:].strip() == "]",
        f"{path}, line {line}: the array does not end with the file. If the file was cut short, "
        'copy it again; in JSON lines, write each record as {"text": "..."}.',
    )


def _decode(path: Path, text: str, start: int, line: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
        brackets = text.count("[", start, end) + text.count("{", start, end)
        if brackets <= NESTING_LIMIT or _depth(value) <= NESTING_LIMIT:
            return value, end
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        raise PlaitError(
            f"{path}, line {line}: not valid JSON ({error.msg}). Mend or remove this record."
        ) from None
    except RecursionError:
        pass
    raise PlaitError(
        f"{path}, line {line}: JSON nested deeper than the limit of {NESTING_LIMIT} levels. "
        "Keep the text and the label at the top of each record."
    )


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
