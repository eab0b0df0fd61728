"""A split's rows, cached as Arrow, with a small index that describes each one."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from plait.console import progress_bar
from plait.contract.field import Fields
from plait.contract.rows import Row, labels_in
from plait.data.cache import cached
from plait.data.pieces import chunked, pieces
from plait.data.row_hashes import content_of, group_key
from plait.errors import PlaitError, listing, require
from plait.files import read_json, write_json
from plait.source_code import source_of
from plait.sources.added_columns import partitions_of
from plait.sources.entries import Entry, Layout
from plait.sources.reading import FILE_KEYS, Reading
from plait.sources.shards import Shard

LABEL_LIMIT = 50_000
READING_KEYS = (*FILE_KEYS, "revision", "unlabelled")

SCHEMA = pa.schema([("values", pa.string()), ("number", pa.int64()), ("follows", pa.bool_())])
# For each piece: the hash of its group, its source row, its stratum and its characters.
INDEX = np.dtype([("key", "<u8"), ("source", "<u4"), ("label", "<i4"), ("size", "<u4")])
# For each label that stands in a piece, the numbers of both.
OCCURRENCES = np.dtype([("piece", "<u4"), ("label", "<u4")])
_to_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclasses.dataclass(frozen=True)
class Split:
    folder: Path
    name: str
    fields: Fields
    keep: NDArray[np.bool_] | None = None  # the pieces on this side of a hold-out

    @cached_property
    def about(self) -> dict[str, Any]:
        """`labels`, `layouts`, counts of the fields' `notes` and rows `left_out`, and `content`."""
        return dict(read_json(self.folder / "about.json"))

    @cached_property
    def labels(self) -> dict[str, dict[str, str]]:
        """For each field that has labels, where each of them first stood."""
        found: dict[str, dict[str, str]] = {name: {} for name in self.fields}
        for name, label, where in self.about["labels"]:
            found[name][label] = where
        return {name: places for name, places in found.items() if places}

    def label_counts(self, field: str) -> dict[str, int]:
        """How often each of a field's labels stands on this side of a hold-out."""
        labels = self.about["labels"]
        counts = np.bincount(self.occurrences["label"], minlength=len(labels)).tolist()
        return {
            label: n for (name, label, _), n in zip(labels, counts, strict=True) if name == field
        }

    @property
    def index(self) -> NDArray[Any]:
        index = np.memmap(self.folder / "index.bin", INDEX, "r")
        return index if self.keep is None else index[self.keep]

    @property
    def occurrences(self) -> NDArray[Any]:
        """Labels are numbered as in `about`, and pieces as before any hold-out."""
        found = np.fromfile(self.folder / "labels.bin", OCCURRENCES)
        return found if self.keep is None else found[self.keep[found["piece"]]]

    @cached_property
    def rows(self) -> int:
        """Source rows, once each."""
        return int(np.count_nonzero(np.diff(self.index["source"]))) + 1

    @cached_property
    def characters(self) -> int:
        return int(self.index["size"].sum(dtype=np.int64))

    @property
    def columns(self) -> dict[str, Any]:
        return dict(self.about["layouts"][0]["columns"])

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
                    yield [
                        Row(self.fields, json.loads(values), number, follows)
                        for values, number, follows in zip(*kept.to_pydict().values(), strict=True)
                    ]

    def __iter__(self) -> Iterator[Row]:
        return (row for chunk in self.chunks() for row in chunk)


def load_split(shards: Sequence[Shard], reading: Reading) -> Split:
    name = listing(dict.fromkeys(shard.name for shard in shards), 3)
    fields = [[key, vars(each), source_of(type(each))] for key, each in reading.fields.items()]
    key = [
        [shard.identity() for shard in shards],
        [partitions_of(shard.path) for shard in shards if shard.path],
        [getattr(reading.data, key) for key in READING_KEYS],
        [fields, reading.group_by, reading.needs_targets, reading.is_version_1],
        [reading.data.columns, reading.remembered, reading.may_pair],
        reading.arranger and source_of(type(reading.arranger)),
        name,  # the messages that are kept with the rows give it
    ]

    def build(folder: Path) -> None:
        afresh = dataclasses.replace(reading, left_out=Counter())
        entries = (entry for shard in shards for entry in shard.read(afresh))
        _write(folder, name, pieces(entries, afresh), afresh)

    return Split(cached("rows", key, build), name, reading.fields)


def texts_in(columns: Iterable[str], fields: Fields) -> list[str]:
    """Which fields of text have a column. The files of one run must agree on it."""
    return [name for name in columns if name in fields and fields[name].holds_text]


def require_same_label_columns(
    where: str, columns: dict[str, Any], others: dict[str, Any], fields: Fields
) -> None:
    """Where each label has a column, a file without one would pass for having no such rows."""
    for name in columns.keys() & others.keys():
        own, other = columns[name], others[name]
        if fields[name].stratifies and isinstance(own, list) and isinstance(other, list):
            odd = sorted(set(own) ^ set(other))
            require(
                not odd,
                f"{where}: only some of the data has the column {listing(odd)}. Give every file "
                f"the same ones, or list those to use, as in 'data.{name}=[a,b]'.",
            )


class _Survey:
    """What is learned about a split while its pieces go by."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.fields = reading, reading.fields
        self.labels: dict[tuple[str, str], tuple[int, str]] = {}  # its number and its first place
        self.layouts: list[tuple[Layout, list[str]]] = []  # each with the files that have it
        self.last_layout: Layout | None = None
        self.notes: Counter[str] = Counter()
        self.content = hashlib.sha256()
        # Fields that have had no text so far. An arranger's rows need not have its columns' fields.
        self.blank = set() if reading.arranger else set(reading.texts)
        self.pieces = self.sources = 0

    def add(self, entry: Entry) -> tuple[tuple[int, ...], list[tuple[int, int]]]:
        """Returns the piece's line of the index, and its occurrences."""
        row, texts = entry.row, entry.row.texts
        if entry.layout is not self.last_layout:
            self._add_layout(entry)
        stratum, occurrences = -1, []
        for name, label in labels_in(row):
            number = self._number_of(name, label, entry.where)
            occurrences.append((self.pieces, number))
            if self.fields[name].stratifies:  # of several, the last to appear is the likeliest rare
                stratum = max(stratum, number)
        for name in self.blank & row.values.keys():
            if row.values[name] and any(self.fields[name].texts(row.values[name])):
                self.blank.remove(name)
        if entry.notes:
            self.notes.update(set(entry.notes))
        self.content.update(content_of(row))
        line = group_key(row, self.reading.group_by), self.sources, stratum, sum(map(len, texts))
        self.pieces += 1
        self.sources += not entry.continues
        return line, occurrences

    def _add_layout(self, entry: Entry) -> None:
        self.last_layout, layout = entry.layout, entry.layout._replace(source="")
        for known, sources in self.layouts:
            if known == layout:
                sources.append(entry.layout.source)
                return
        self.layouts.append((layout, [entry.layout.source]))
        first, shape = self.layouts[0][0].columns, self.layouts[0][0].shape
        require(
            layout.shape == shape,
            f"{entry.where}: this file holds {layout.shape}, and an earlier one {shape}.",
        )
        require(
            shape or texts_in(first, self.fields) == texts_in(layout.columns, self.fields),
            f"{entry.where}: some of these files hold pairs of texts and others do not.",
        )
        require_same_label_columns(entry.where, layout.columns, first, self.fields)

    def _number_of(self, name: str, label: str, where: str) -> int:
        number, _ = self.labels.setdefault((name, label), (len(self.labels), where))
        if number >= LABEL_LIMIT:
            raise PlaitError(
                f"{where}: more labels than the limit of {LABEL_LIMIT:,}. Check that data.{name} "
                f"names the right column. {self.fields[name].advice}".rstrip()
            )
        return number


def _write(folder: Path, name: str, entries: Iterable[Entry], reading: Reading) -> None:
    survey = _Survey(reading)
    with (
        pa.ipc.new_stream(str(folder / "rows.arrow"), SCHEMA) as arrow,
        (folder / "index.bin").open("wb") as index,
        (folder / "labels.bin").open("wb") as labels,
        progress_bar() as bar,
    ):
        job = bar.add_task("Reading", total=None, detail="")
        for chunk in chunked(entries):
            values = [_to_json(entry.row.values) for entry in chunk]
            numbers = range(survey.pieces, survey.pieces + len(chunk))
            follows = [entry.row.follows for entry in chunk]
            arrow.write_batch(pa.record_batch([values, numbers, follows], SCHEMA))
            lines, occurrences = zip(*map(survey.add, chunk), strict=True)
            index.write(np.array(list(lines), INDEX).tobytes())
            labels.write(np.array([n for each in occurrences for n in each], OCCURRENCES).tobytes())
            bar.update(job, detail=f"{survey.sources:,} rows")
    require(survey.pieces or not reading.left_out, f"{name} holds no row that has a label.")
    require(survey.pieces, f"{name} holds no rows. Name data that has some text in it.")
    for key, column in survey.layouts[0][0].columns.items():
        require(
            key not in survey.blank,
            f"{name}: the column {column} is empty in every row. Choose another with data.{key}.",
        )
    about = {
        "labels": [[*key, where] for key, (_, where) in survey.labels.items()],
        "layouts": [each._asdict() | {"source": sources} for each, sources in survey.layouts],
        "notes": survey.notes,
        "left_out": reading.left_out,
        "content": survey.content.hexdigest(),
    }
    write_json(folder / "about.json", about)
