"""The keys under `data.sources`: corpora that are trained on together, each in its share."""

import re
from dataclasses import asdict, replace
from typing import Any

from plait.config.plugin_keys import refuse_unknown
from plait.config.schema import DataConfig
from plait.contract.structure import structure
from plait.errors import PlaitError, require

# What a source may set for itself. For all but the first five, `data`'s own is the default.
OWN_KEYS = ("train", "validation", "hub", "subset", "revision")
SOURCE_KEYS = (
    *OWN_KEYS,
    "streaming",
    "holdout",
    "header",
    "delimiter",
    "sheet",
    "encoding",
    "unwrap",
)


def checked_sources(data: DataConfig, fields: list[str]) -> dict[str, Any]:
    """Without those that are set to null. `fields` are the task's."""
    sources = {str(name): each for name, each in data.sources.items() if each is not None}
    for name, values in sources.items():
        key = f"data.sources.{name}"
        require(
            re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII),
            f"{key}: start a source's name with a letter, and use letters, digits, _ and -.",
        )
        require(isinstance(values, dict), f"Name the files of {key} with {key}.train=FILE.")
        refuse_unknown(key, values, [*SOURCE_KEYS, "weight", *fields])
        require(
            values.get("train") or values.get("hub"),
            f"{key} has no text. Add {key}.train=FILE, or correct the name.",
        )
        weight = values.get("weight")
        require(
            weight is None or (type(weight) in (int, float) and 0 <= weight < float("inf")),
            f"{key}.weight={weight} must be a number, 0 or more.",
        )
    data = replace(data, sources=sources)
    if sources:
        _require_mixable(data)
    return sources


def _require_mixable(data: DataConfig) -> None:
    require(
        data.train is None and data.hub is None,
        "data.sources takes the place of data.train and data.hub. Make that corpus a source too, "
        "as in data.sources.main.train=FILE, or set it to null.",
    )
    weights = weights_of(data)
    lacking = [name for name, weight in weights.items() if weight is None]
    is_streamed = any(each.streaming for each in sources_of(data).values())
    if lacking and (len(lacking) < len(weights) or (is_streamed and len(weights) > 1)):
        reason = (
            "Other sources have a weight"
            if len(lacking) < len(weights)
            else "A stream's size is not known"
        )
        raise PlaitError(f"{reason}, so set data.sources.{lacking[0]}.weight too.")
    require(lacking or any(weights.values()), "Every source's weight is 0. Raise one of them.")


def weights_of(data: DataConfig) -> dict[str, float | None]:
    return {name: values.get("weight") for name, values in data.sources.items()}


def sources_of(data: DataConfig) -> dict[str, DataConfig]:
    """Each as if it were a run's only corpus."""
    shared: dict[str, Any] = asdict(data) | dict.fromkeys([*OWN_KEYS, "test"]) | {"sources": {}}
    columns, found = shared.pop("columns"), {}
    for name, values in data.sources.items():
        given = {key: n for key, n in values.items() if n is not None and key != "weight"}
        settings = {key: given.pop(key) for key in SOURCE_KEYS if key in given}
        own = structure(DataConfig, shared | settings, f"data.sources.{name}.")
        found[name] = replace(own, columns=columns | {key: str(n) for key, n in given.items()})
    return found


def corpora_of(data: DataConfig) -> dict[str, DataConfig]:
    """The sources or, where there is no mixture, the one corpus under an empty name."""
    return sources_of(data) or {"": data}
