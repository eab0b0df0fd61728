"""Filling rows with whole texts, and taking them apart again so that none sees another."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plait import Example, Tokens


def filled_rows(texts: Sequence[Example], room: int) -> list[list[Example]]:
    """Best fit, the longest first (Ding et al., 2024). No text is cut."""
    rows: list[list[Example]] = []
    spaces: list[tuple[int, int]] = []  # what is left of a row, and its number; ascending
    for text in sorted(texts, key=lambda each: -len(each["ids"])):
        size = len(text["ids"])
        place = bisect.bisect_left(spaces, (size, 0))
        if place == len(spaces):
            left, number = room, len(rows)
            rows.append([])
        else:
            left, number = spaces.pop(place)
        rows[number].append(text)
        if left > size:
            bisect.insort(spaces, (left - size, number))
    return rows


def joined(texts: Sequence[Example], keys: Iterable[str]) -> Example:
    """One example, with the texts' lists under these keys end to end, and their `lengths`."""
    lists = {key: [each for text in texts for each in text[key]] for key in keys}
    return lists | {"lengths": [len(text["ids"]) for text in texts], "truncated": False}


def apart(examples: Sequence[Example], pad_id: int) -> Tokens:
    """A row for each text. Its real tokens are in the order of the examples' `ids`."""
    lengths = [each.get("lengths") or [len(each["ids"])] for each in examples]
    ends = np.cumsum([size for own in lengths for size in own]).tolist()

    def cut(key: str) -> Any:
        values = np.concatenate([each[key] for each in examples])
        return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    tokens = Tokens.pad(cut("ids"), pad_id, cut("segments") if "segments" in examples[0] else None)
    is_packed = len(ends) > len(examples)
    return tokens._replace(packs=tuple(map(len, lengths))) if is_packed else tokens
