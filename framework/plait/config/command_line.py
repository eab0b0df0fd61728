"""From a config back to the arguments that would give it."""

import os
import re
from typing import Any

from plait.config.compose import Request, compose, differences
from plait.config.overrides import GROUPS, written
from plait.config.schema import LENGTHS, Config, as_dict
from plait.contract.structure import flatten

_OF_THE_RUN = re.compile(r"run_dir|resume|trainer\.val_check_interval|sweep\b.*|.*\.name")


def arguments_of(config: Config, left_out: re.Pattern[str]) -> list[str]:
    """The command line of a config, in whatever files and presets it was given."""
    names = {key: getattr(config, key, {}) for key in GROUPS if key != "sweep"}
    names = {key: n.get("name") if isinstance(n, dict) else n.name for key, n in names.items()}
    groups = [f"{key}={name}" for key, name in names.items() if name]
    changes = differences(compose(Request(groups)), config)
    values = {key: new for key, (_, new) in changes.items()}
    off = [f"loggers.{name}" for name, each in config.loggers.items() if each is None]
    values = {key: n for key, n in values.items() if key.rpartition(".")[0] not in off}
    settings = [f"{key}={_written(n)}" for key, n in (values | dict.fromkeys(off)).items()]
    chosen = [each for each in groups if each not in ("tokenizer=auto", "optim=adamw")] + settings
    keys = {each: each.partition("=")[0] for each in chosen}
    return [
        n for n in chosen if not (left_out.fullmatch(keys[n]) or _OF_THE_RUN.fullmatch(keys[n]))
    ]


def arguments_from(parent: dict[str, Any], config: Config, left_out: re.Pattern[str]) -> list[str]:
    """The command line of a branch, which names what differs from its parent's dotted keys."""
    own = flatten(as_dict(config))
    sources = {key.split(".")[2] for key in parent if key.startswith("data.sources.")}
    changes = {f"data.sources.{name}": None for name in sorted(sources - set(config.data.sources))}
    changes |= {key: each for key, each in own.items() if each not in (parent.get(key), {})}
    if changes.keys() & LENGTHS:  # any one of them clears the parent's others
        changes |= {key: own[key] for key in LENGTHS if own[key]}
    return [
        f"{key}={_written(each)}"
        for key, each in ({"branch": config.branch} | changes).items()
        if not (left_out.fullmatch(key) or _OF_THE_RUN.fullmatch(key))
    ]


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
    return written(value)
