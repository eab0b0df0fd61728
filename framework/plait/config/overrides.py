"""Command-line overrides as people type them, rewritten in Hydra's grammar."""

import csv
import os.path
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from plait.config.structure import escape
from plait.errors import require

# Values of these keys are the user's own text: never a number, a function or an interpolation.
TEXT_KEYS = re.compile(
    r"data\.(train|validation|test|hub|subset|text|text_pair|label|delimiter|sheet)"
    r"|run_dir|resume|trainer\.max_time|.*[._](path|label)"
)
LIST_KEYS = ("data.train", "data.validation", "data.test")


def split(override: str) -> tuple[str, str]:
    """The key, without Hydra's prefixes, and the value."""
    key, _, value = override.partition("=")
    return key.lstrip("+~"), value


def quote(text: str) -> str:
    return QuotedString(escape(text), Quote.single).with_quotes()


def for_hydra(override: str, sweep: bool = False) -> str:
    """`override` with its value quoted where it needs it. In a sweep, commas separate values."""
    if override.startswith("~"):
        return override
    head, equals, value = override.partition("=")
    require(
        equals and re.fullmatch(r"\+{0,2}[\w./@-]+", head, re.ASCII),
        f"Could not read {override!r}. Write settings as key=value with no space around =, "
        "and put quotes around a value that contains spaces.",
    )
    key = head.lstrip("+")
    if TEXT_KEYS.fullmatch(key):
        return f"{head}={_text_value(key, value, sweep)}"
    if _parses(override, sweep):
        return override
    require(
        not (sweep and re.match(r"\w+\(", value)),
        f"Could not read the range in {override}. Examples: choice(16,32), range(1,4), "
        "interval(0,0.3), tag(log,interval(1e-5,1e-2)).",
    )
    return f"{head}={','.join(map(quote, value.split(',') if sweep else [value]))}"


def _parses(override: str, sweep: bool) -> bool:
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    require(
        sweep or not parsed.is_sweep_override(),
        f"{override} gives several values. Add -m to sweep them, or write a list as [a,b].",
    )
    return True


def _text_value(key: str, value: str, sweep: bool) -> str:
    if os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111 (Path raises on odd names)
        return quote(value)
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if value == "null":
        return value
    if quoted and not sweep:
        return quote(value[1:-1].replace(f"\\{value[0]}", value[0]))
    if key in LIST_KEYS and re.fullmatch(r"\[.*\]", value):
        lists = re.split(r"(?<=\]),(?=\[)", value) if sweep else [value]
        return ",".join(f"[{','.join(map(quote, _items(each[1:-1])))}]" for each in lists)
    if sweep and key not in ("run_dir", "data.delimiter"):
        listed = re.fullmatch(r"choice\((.*)\)", value)
        return ",".join(map(quote, _items(listed[1] if listed else value)))
    return quote(value)


def _items(text: str) -> list[str]:
    mark = "'" if re.search(r"(^|,)\s*'", text) else '"'
    return next(csv.reader([text], quotechar=mark, skipinitialspace=True))
