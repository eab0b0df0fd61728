"""Checking plain values against a dataclass."""

import dataclasses
import re
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from plait.errors import PlaitError, suggest

Schema = TypeVar("Schema")


def escape(value: Any) -> Any:
    """`value` with each `${` protected, so that OmegaConf gives its strings back unchanged."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", value)
    if isinstance(value, dict):
        return {key: escape(each) for key, each in value.items()}
    return [escape(each) for each in value] if isinstance(value, list | tuple) else value


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _sections(schema: type) -> dict[str, type]:
    hints = typing.get_type_hints(schema)
    return {key: hint for key, hint in hints.items() if dataclasses.is_dataclass(hint)}  # type: ignore[misc]


def names_of(schema: type) -> list[str]:
    fields = dataclasses.fields(schema)
    return [field.name for field in fields if not field.metadata.get("omegaconf_ignore")]


def keys_of(schema: type, prefix: str = "") -> Iterator[str]:
    sections = _sections(schema)
    for name in names_of(schema):
        if name in sections:
            yield from keys_of(sections[name], f"{prefix}{name}.")
        else:
            yield prefix + name


def _refuse_unknown(schema: type, values: dict[str, Any], prefix: str) -> None:
    names = names_of(schema)
    for key, value in values.items():
        if key not in names:
            typed = next(iter(flatten({key: value}, prefix)))
            raise PlaitError(f"There is no key {typed}. {suggest(typed, keys_of(schema, prefix))}")
        if key in _sections(schema) and isinstance(value, dict):
            _refuse_unknown(_sections(schema)[key], value, f"{prefix}{key}.")


def structure(schema: type[Schema], values: dict[str, Any], prefix: str = "") -> Schema:
    """An instance of `schema` with these values, or a refusal that names the key at fault."""
    _refuse_unknown(schema, values, prefix)
    try:
        # Both sides are new, so there is nothing to spoil.
        merged = OmegaConf.unsafe_merge(OmegaConf.structured(schema), escape(values))
        return typing.cast(Schema, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0].rstrip(".")
        if "is not a ListConfig" in cause:
            cause = "it takes a list, in square brackets, even of one value"
        raise PlaitError(f"{prefix}{error.full_key}: {cause}.") from None
