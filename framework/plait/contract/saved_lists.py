"""A list that was saved as text, as in a cell of a CSV file."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_ITEM = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?<![\w.])-?\d+(?:\.\d*)?|\bTrue\b|\bFalse\b"""
)
_BETWEEN = re.compile(r"(?:[,\s)]|np\.\w+\()*")  # NumPy 2 prints np.int64(3)


def saved_list(text: str) -> list[Any] | None:
    """The items of a list as JSON, Python or NumPy writes it, or None if this is no such list."""
    text = text.strip()
    if text[:1] + text[-1:] != "[]":
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(text, parse_int=str, parse_float=str))
    if not _BETWEEN.fullmatch(_ITEM.sub("", text[1:-1])):
        return None
    try:
        items = _ITEM.findall(text[1:-1])
        return [ast.literal_eval(each) if each[0] in "'\"" else each for each in items]
    except (SyntaxError, ValueError):
        return None
