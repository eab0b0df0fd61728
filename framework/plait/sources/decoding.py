"""From a file's bytes to its lines."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import webencodings

from plait.errors import PlaitError

STANDARD_INPUT = Path("standard input")
CELL_LIMIT = 20_000_000  # characters in one cell, or in one line of a table
_BLOCK = 1 << 16


def _open_zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


def kind_of(path: Path) -> str:
    """The extension that gives the file's format."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix


def _blocks(path: Path) -> Iterator[bytes]:
    opener = COMPRESSIONS.get(path.suffix.lower(), partial(open, mode="rb"))
    try:
        with nullcontext(sys.stdin.buffer) if path is STANDARD_INPUT else opener(path) as file:
            while block := file.read1(_BLOCK):  # type: ignore[union-attr]
                yield block
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise PlaitError(f"{path} could not be read: {error}.") from None


def fragments(path: Path, encoding: str) -> Iterator[str]:
    """Each line with its line end. A very long line comes in several parts.

    Only CR, LF and CRLF end a line. A byte-order mark overrules `encoding`.
    """
    codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
    advice = (
        "Save it as UTF-8, or name its encoding: data.encoding=gb18030 or big5 for Chinese, "
        "cp1252 for Western European text, utf-16-le for Unicode with no byte-order mark."
    )
    line, pending = 1, ""
    try:
        for text in webencodings.iter_decode(_blocks(path), codec, errors="strict")[0]:
            # An unfinished line waits for the next block, as does a CR: it may start a CRLF.
            *whole, pending = io.StringIO(pending + text, newline="").readlines() or [""]
            if pending.endswith("\n") or (len(pending) > _BLOCK and pending[-1] != "\r"):
                whole, pending = [*whole, pending], ""
            if "\0" in text:
                line += next(n for n, part in enumerate([*whole, pending]) if "\0" in part)
                raise PlaitError(f"{path}, line {line}: a NUL byte, which is not text. {advice}")
            for fragment in whole:
                yield fragment
                line += fragment[-1] in "\r\n"
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            sound = pending + error.object[: error.start].decode(error.encoding, "replace")
            line += io.StringIO(sound, newline=None).read().count("\n")
        raise PlaitError(f"{path}, line {line}: not valid {encoding} text. {advice}") from None
    if pending:
        yield pending


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Each line whole, with its line end."""
    parts: list[str] = []
    number = 1
    for fragment in fragments(path, encoding):
        parts.append(fragment)
        if len(parts) > 1 and sum(map(len, parts)) > CELL_LIMIT:
            raise too_long(f"{path}, line {number}")
        if fragment[-1] in "\r\n":
            yield "".join(parts)
            parts, number = [], number + 1
    if parts:
        yield "".join(parts)


def too_long(where: str) -> PlaitError:
    return PlaitError(
        f"{where}: longer than the limit of {CELL_LIMIT:,} characters. Look for a quote that is "
        "never closed. A text this long belongs in a .txt file, which has no limit."
    )
