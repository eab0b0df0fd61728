"""Bounding what any later stage holds at once: long texts in pieces, and entries in chunks."""

import re
from collections.abc import Iterable, Iterator

from plait.sources.entries import Entry, with_text
from plait.sources.reading import Reading

PIECE = 20_000  # characters
CHUNK_ROWS, CHUNK_CHARACTERS = 5_000, 500_000


def size_of(entry: Entry) -> int:
    """The characters of its first text. Cuts rest on it, and resumed runs on the cuts."""
    return len(entry.row.texts[0])


def pieces(entries: Iterable[Entry], reading: Reading) -> Iterator[Entry]:
    """Cut a long text between words, if its row holds nothing else."""
    rest = ""
    for entry in entries:
        value, *others = entry.row.values.values()
        if reading.targets or others or not isinstance(value, str):
            yield entry
            continue
        text, start, follows = rest + value, 0, entry.row.follows
        while len(text) - start > PIECE:
            # Cut before the last space, or failing that after the last Chinese stop.
            head = re.match(r"(?s).+(?=\s)|.+[。！？；，]|.+", text[start : start + PIECE])
            assert head is not None
            yield with_text(entry, head[0], follows)._replace(continues=True)
            start, follows = start + head.end(), True
        if not entry.continues:
            yield with_text(entry, text[start:], follows) if rest or start else entry
        rest = text[start:] if entry.continues else ""


def chunked(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    chunk: list[Entry] = []
    size = 0
    for entry in entries:
        chunk.append(entry)
        size += size_of(entry)
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
