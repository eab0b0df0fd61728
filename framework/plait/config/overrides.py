"""Command-line overrides as people type them, rewritten in Hydra's grammar."""

import csv
import os.path
import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from plait.config.schema import Config
from plait.contract.structure import escape, keys_of, names_of
from plait.errors import PlaitError, require

# Values of these keys are the user's own text: never a number, a function or an interpolation.
TEXT_KEYS = re.compile(
    r"data\.(sources\.[\w-]+\.)?(?!(streaming|header|encoding|unwrap|max_length|windows|holdout"
    r"|shuffle_rows|workers|readers|sources|weight)$)\w+"
    r"|run_dir|resume|branch|tokenizer\.add|trainer\.max_time|.*[._](path|label|revision|prefix)"
)
GROUPS = ("encoder", "task", "adapter", "tokenizer", "optim", "sweep", "experiment")
_OPEN_SECTIONS = (
    "callbacks.",
    "loggers.",
    "encoder.settings",
    "data.sources",
)  # whose keys go deeper
_OPTIONS = {"hydra", "experiment", "pooler", "pairs", "device", "input", "output", "keep"}


def split(override: str) -> tuple[str, str]:
    """The key, without Hydra's prefixes, and the value."""
    key, _, value = override.partition("=")
    return key.lstrip("+~"), value


def looks_like_setting(argument: str, kinds: Iterable[Any]) -> bool:
    """Whether a user may have meant this as a setting, where a text could stand too.

    `kinds` are the tasks, or the pipelines, whose fields and options count as names.
    """
    found = re.match(r"\+*([a-z][a-z0-9_.-]*)=", argument)
    if found is None:
        return False
    names = {name for key in keys_of(Config) for name in key.split(".")} | _OPTIONS
    names.update(*([*each.fields, *names_of(each.Options)] for each in kinds))
    return any(name in names for name in found[1].replace("-", "_").split("."))


def quote(text: str) -> str:
    return QuotedString(escape(text), Quote.single).with_quotes()


def parse(override: str) -> Override | None:
    """Hydra's reading of an override, if it has one."""
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        return None


def for_hydra(override: str) -> str:
    """`override` with its value quoted where it needs it."""
    if override.startswith("~"):
        return override
    head, equals, value = override.partition("=")
    if not (equals and re.fullmatch(r"\+{0,2}[\w./@-]+", head, re.ASCII)):
        advice = "and put quotes around a value that contains spaces."
        if os.path.isfile(override):  # noqa: PTH113
            advice += f" A file needs a key too, as in data.test={override}."
        raise PlaitError(
            f"Could not read {override!r}. Write settings as key=value with no space around =, "
            f"{advice}"
        )
    if TEXT_KEYS.fullmatch(head.lstrip("+")):
        return f"{head}={_text_value(head.lstrip('+'), value)}"
    if len(value) == 1 and not value.isalnum():  # such as a space or a comma
        return f"{head}={quote(value)}"
    parsed = parse(override)
    require(
        not (parsed and parsed.is_sweep_override()),
        f"{override} gives several values. Add -m to sweep them, or write a list as [a,b].",
    )
    return override if parsed else f"{head}={quote(value)}"


def written(value: Any) -> str:
    """A Python value as the right-hand side of an override."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{written(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, str | os.PathLike):
        return quote(os.fspath(value))
    return "null" if value is None else str(value).lower()


def as_override(key: str, value: Any) -> str:
    """One that `for_hydra` reads as this very value."""
    if key in GROUPS and isinstance(value, str):
        return f"{key}={value}"
    if TEXT_KEYS.fullmatch(key) and isinstance(value, str | os.PathLike):
        return key + "='" + os.fspath(value).replace("'", r"\'") + "'"
    if TEXT_KEYS.fullmatch(key) and isinstance(value, list | tuple):
        items = ("'" + str(each).replace("'", "''") + "'" for each in value)
        return f"{key}=[{','.join(items)}]"
    return f"{key}={written(value)}"


def as_overrides(settings: Mapping[str, Any] | Iterable[str], prefix: str = "") -> list[str]:
    """Settings as the command line has them, from a list of those or from a dict."""
    require(
        not isinstance(settings, str),
        'Give the settings as a dict, or as a list such as ["task=lm", "seed=1"].',
    )
    if not isinstance(settings, Mapping):
        return list(settings)
    overrides = []
    for name, value in settings.items():
        key = prefix.rstrip(".") if name == "name" and prefix[:-1] in GROUPS else prefix + name
        if isinstance(value, Mapping) and ("." not in key or key.startswith(_OPEN_SECTIONS)):
            overrides += as_overrides(value, f"{key}.")
        else:
            overrides.append(as_override(key, value))
    return overrides


def alternatives(key: str, value: str) -> list[str]:
    """In a sweep, the values that commas separate. A path that exists is never divided."""
    if _exists(value) or key in ("run_dir", "data.delimiter") or len(value) == 1:
        return [value]
    if re.fullmatch(r"\[.*\]", value):
        return re.split(r"(?<=\]),(?=\[)", value)
    listed = re.fullmatch(r"choice\((.*)\)", value)
    return _items(listed[1] if listed else value)


def _exists(value: str) -> bool:
    return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (Path raises on odd names)


def _text_value(key: str, value: str) -> str:
    if key == "tokenizer.add" and value != "null":
        listed = re.fullmatch(r"\[(.*)\]", value)
        require(listed, f"tokenizer.add takes a list, as in 'tokenizer.add=[{value}]'.")
        return f"[{','.join(quote(each.strip()) for each in _items(value[1:-1]))}]"
    if _exists(value):
        return quote(value)
    if value == "null":
        return value
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":  # quoted for Hydra already
        return quote(value[1:-1].replace(f"\\{value[0]}", value[0]))
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    takes_lists = section == "data" and name not in (
        "hub",
        "subset",
        "revision",
        "delimiter",
        "sheet",
    )
    if takes_lists and re.fullmatch(r"\[.*\]", value):
        return f"[{','.join(map(quote, _items(value[1:-1])))}]"
    return quote(value)


def _items(text: str) -> list[str]:
    mark = "'" if re.search(r"(^|,)\s*'", text) else '"'
    return next(csv.reader([text], quotechar=mark, skipinitialspace=True))
