"""A split's rows, cached as Arrow, with a small index that describes each one."""

import dataclasses
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from plait.console import progress_bar
from plait.contract.rows import Row, Target
from plait.data.cache import cached
from plait.errors import PlaitError, listing, require
from plait.files import read_json, write_json
from plait.sources.entries import Entry
from plait.sources.shards import Shard
from plait.sources.table import Reading

LABEL_LIMIT = 50_000
PIECE = 20_000  # characters; longer unlabelled texts are stored as several pieces
READING_KEYS = ("header", "delimiter", "sheet", "encoding", "revision")
CHUNK_ROWS, CHUNK_CHARACTERS = 5_000, 500_000

_WORDS = pa.list_(pa.string())
SCHEMA = pa.schema(
    zip(Row._fields, [*[pa.string()] * 3, _WORDS, _WORDS, pa.int64(), pa.bool_()], strict=True)
)
# For each piece: a hash of its text, its source row, its label's number and its characters.
INDEX = np.dtype([("key", "<u8"), ("source", "<u4"), ("label", "<i4"), ("size", "<u4")])


@dataclasses.dataclass(frozen=True)
class Split:
    folder: Path
    name: str
    keep: NDArray[np.bool_] | None = None  # the pieces on this side of a hold-out

    @cached_property
    def about(self) -> dict[str, Any]:
        """`labels` (each with where it first stood), `layouts`, and a hash of the `content`."""
        return dict(read_json(self.folder / "about.json"))

    @property
    def index(self) -> NDArray[Any]:
        index = np.memmap(self.folder / "index.bin", INDEX, "r")
        return index if self.keep is None else index[self.keep]

    @cached_property
    def rows(self) -> int:
        """Source rows, once each."""
        return int(np.count_nonzero(np.diff(self.index["source"]))) + 1

    @cached_property
    def characters(self) -> int:
        return int(self.index["size"].sum(dtype=np.int64))

    @property
    def columns(self) -> dict[str, str]:
        return dict(self.about["layouts"][0][0])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rows alone. Checkpoints store it, so it must never change."""
        kept = b"" if self.keep is None else np.packbits(self.keep).tobytes()
        return hashlib.sha256(self.about["content"].encode() + kept).hexdigest()[:24]

    def chunks(self) -> Iterator[list[Row]]:
        """All pieces in order, in runs that depend on the data alone."""
        start = 0
        with pa.OSFile(str(self.folder / "rows.arrow")) as file:
            for batch in pa.ipc.open_stream(file):
                stop = start + len(batch)
                kept = batch if self.keep is None else batch.filter(self.keep[start:stop])
                start = stop
                if len(kept):
                    yield list(map(Row, *kept.to_pydict().values()))

    def __iter__(self) -> Iterator[Row]:
        return (row for chunk in self.chunks() for row in chunk)


def text_key(row: Row) -> int:
    """Equal for copies of a text, whatever their case and outer spaces."""
    text = "\0".join(each.strip().lower() for each in row.texts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def pieces(entries: Iterable[Entry], target: Target) -> Iterator[Entry]:
    """Cut long unlabelled texts between words, so that no later stage holds a huge one."""
    rest = ""
    for entry in entries:
        if target is not Target.NONE or entry.row.text_pair is not None:
            yield entry
            continue
        row, start = entry.row, 0
        text = rest + row.text
        while len(text) - start > PIECE:
            # Cut before the last space, or failing that after the last Chinese stop.
            head = re.match(r"(?s).+(?=\s)|.+[。！？；，]|.+", text[start : start + PIECE])
            assert head is not None
            yield entry._replace(row=row._replace(text=head[0]), continues=True)
            row, start = row._replace(follows=True), start + head.end()
        rest = text[start:] if entry.continues else ""
        if not entry.continues:
            yield (
                entry._replace(row=row._replace(text=text[start:]))
                if start or text != row.text
                else entry
            )


def load_split(shards: Sequence[Shard], reading: Reading) -> Split:
    name = listing(dict.fromkeys(shard.name for shard in shards), 3)
    options = [getattr(reading.data, key) for key in READING_KEYS]
    key: list[Any] = [
        [shard.identity() for shard in shards],
        options,
        reading.chosen(),
        reading.remembered,
    ]
    # The names are in the key because the messages that are kept with the rows give them.
    key += [name, reading.target, reading.needs_label, reading.may_pair]

    def build(folder: Path) -> None:
        entries = (entry for shard in shards for entry in shard.read(reading))
        _write(folder, name, pieces(entries, reading.target), reading.target)

    return Split(cached("rows", key, build), name)


def _chunked(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    chunk: list[Entry] = []
    size = 0
    for entry in entries:
        chunk.append(entry)
        size += len(entry.row.text)
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _write(folder: Path, name: str, entries: Iterable[Entry], target: Target) -> None:
    labels: dict[str, tuple[int, str]] = {}
    layouts: list[Any] = []
    content = hashlib.sha256()
    blank = {"text", "text_pair"}
    number = source = 0
    with (
        pa.ipc.new_stream(str(folder / "rows.arrow"), SCHEMA) as arrow,
        (folder / "index.bin").open("wb") as index,
        progress_bar() as bar,
    ):
        job = bar.add_task("Reading", total=None, detail="")
        for chunk in _chunked(entries):
            blank = {role for role in blank if not any(getattr(each.row, role) for each in chunk)}
            rows, described = [], []
            for row, where, layout, continues in chunk:
                if layout not in layouts:
                    require(
                        not layouts
                        or ("text_pair" in layout.columns) == ("text_pair" in layouts[0].columns),
                        f"{where}: some of these files hold pairs of texts and others do not.",
                    )
                    layouts.append(layout)
                named = [row.label] if row.label and target is Target.LABEL else row.tags or []
                for label in named:
                    labels.setdefault(label, (len(labels), where))
                if len(labels) > LABEL_LIMIT:
                    raise PlaitError(
                        f"{where}: more labels than the limit of {LABEL_LIMIT:,}. Check that "
                        "data.label names the right column; numbers call for task=regression."
                    )
                stratum = labels[row.label][0] if row.label in labels else -1
                described.append((text_key(row), source, stratum, sum(map(len, row.texts))))
                rows.append((*row[:5], number, row.follows))
                for part in (*row.texts, row.label or "", *(row.tags or [])):
                    content.update(part.encode() + b"\0")
                number, source = number + 1, source + (not continues)
            arrow.write_batch(pa.record_batch(list(zip(*rows, strict=True)), SCHEMA))
            index.write(np.array(described, INDEX).tobytes())
            bar.update(job, detail=f"{source:,} rows")
    require(number, f"{name} holds no rows. Name data that has some text in it.")
    for role, column in layouts[0].columns.items():
        require(
            role not in blank,
            f"{name}: the column {column} is empty in every row. Choose another with data.{role}.",
        )
    places = {label: where for label, (_, where) in labels.items()}
    about = {"labels": places, "layouts": layouts, "content": content.hexdigest()}
    write_json(folder / "about.json", about)
