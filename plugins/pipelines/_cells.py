"""What tables keep in one cell: a yes or a no, a saved list or dict, or several labels."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from plait import Cell, saved_list

SEPARATORS = "\n|;；,，、"  # the likelier to stand inside a label, the later
YES = {"1", "true", "t", "yes", "y", "x", "是"}
NO = {"0", "false", "f", "no", "n", "否", ""}
_ARRAY = re.compile(r"(?s)array\((\[.*?\])(,\s+dtype=\w+)?\)")  # as NumPy prints a list


def flag(value: Any) -> str:
    """A cell's value, to look for in YES and NO. A number may be spelled in any way."""
    text = "" if value is None else Cell.text_of(value, "flag").strip().lower()
    if text not in YES and text not in NO:
        with suppress(ValueError):
            return f"{float(text):g}"
    return text


def restored(text: str) -> Any:
    """The list or the dict that was saved as this text, or else the text."""
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(_ARRAY.sub(r"\1", text))
    return text


def listed_in(text: str) -> list[Any] | None:
    """The items of a saved list, set or tuple, or of a list that was typed with no quotes."""
    text = text.strip().replace("set()", "[]")
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    items = saved_list(f"[{text[1:-1]}]")
    if items is None and text[0] == "[" and not re.search(r"[][]", text[1:-1]):
        return re.split("[,，]", text[1:-1])
    return items


def first_joined(labels: Collection[str], separators: str) -> str | None:
    """A label that is made of others, if there is one.

    Each of its parts stands in another label too, and one of them alone or in another place. So
    `Arts, Crafts` is none, nor is `sport|golf` beside `sport|tennis`.
    """
    pattern = f"[{re.escape(separators)}]"
    divided = {label: [part.strip() for part in re.split(pattern, label)] for label in labels}
    places = defaultdict(list)
    for parts in divided.values():
        for place, part in enumerate(parts):
            places[part].append(place if len(parts) > 1 else None)
    for label, parts in divided.items():
        recur = len(parts) > 1 and all(len(places[part]) > 1 for part in parts)
        if recur and any(len(set(places[part])) > 1 for part in parts):
            return label
    return None
