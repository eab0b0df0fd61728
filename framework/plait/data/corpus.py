"""The training, validation and test rows of a run."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.config.schema import SPLITS, Config, DataConfig
from plait.console import say
from plait.contract.registry import tasks
from plait.data.cache import digest
from plait.data.false_labels import MARKS, refuse_false_labels
from plait.data.holdout import MOST_ROWS, hold_out
from plait.data.ordering import is_grouped_by_target
from plait.data.overlap import require_apart, require_no_copy
from plait.data.pieces import pieces, size_of
from plait.data.split import Split, load_split, require_same_label_columns, texts_in
from plait.errors import PlaitError, listing, require
from plait.sources.added_columns import partitions_of
from plait.sources.entries import Entry, MissingValue
from plait.sources.reading import Reading
from plait.sources.shards import Shard, file_shard, file_shards
from plait.sources.table import is_number

SAMPLE_FOLDER = Path(__file__).parent.parent / "sample"
HEAD_ROWS, HEAD_CHARACTERS, HEAD_SHARDS = 200_000, 20_000_000, 16  # what stands in for a stream
VALIDATION_NAMES = ("dev", "development", "val", "valid")  # of a hub's splits
DATA_VERSION = 2  # of the rules that choose a run's rows. A resumed run keeps those it began with.
STUDY_DATA_VERSION = "PLAIT_DATA_VERSION"  # the variable by which a study gives its trials its own


@dataclasses.dataclass
class Corpus:
    splits: dict[str, Split]  # when streaming, `train` is only the start of some shards
    whole_train: Split  # before any hold-out
    reading: Reading
    stream: Sequence[Shard] = ()
    data_version: int = DATA_VERSION
    sources: Mapping[str, "Corpus"] = dataclasses.field(default_factory=dict)  # of a mixture

    @property
    def parts(self) -> Mapping[str, "Corpus"]:
        """The sources or, where there is no mixture, itself under an empty name."""
        return self.sources or {"": self}

    @property
    def is_streamed(self) -> bool:
        return any(each.stream for each in self.parts.values())

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """Those of each field that has any."""
        return {name: _in_order(each) for name, each in self.whole_train.labels.items()}

    def kept_from_stream(self) -> list[Split]:
        """The splits whose texts a stream skips, since it cannot count them beforehand."""
        held = [split for name, split in self.splits.items() if name != "train"]
        if self.data_version == 1:
            return [split for split in held if split.keep is not None]
        return held

    def held_out_keys(self) -> NDArray[np.int64]:
        """Of the texts that were taken from its training data."""
        held = self.splits["validation"]
        keys = held.index["key"] if held.keep is not None else np.zeros(0, np.uint64)
        return np.array(keys).view(np.int64)

    def fingerprints(self) -> dict[str, str]:
        found = {name: split.fingerprint for name, split in self.splits.items()}
        if self.sources:
            found["train"] = digest([n.fingerprints()["train"] for n in self.sources.values()])
        if self.stream:
            found["train"] = self._stream_fingerprint
        return found

    @cached_property
    def _stream_fingerprint(self) -> str:
        """It is too large to hash whole, and a hub's shards have to be fetched even for this."""
        hashes = [shard.identity() for shard in _spread(self.stream)]
        if self.data_version > 1:
            found_in = (partitions_of(shard.path) for shard in self.stream if shard.path)
            hashes += [str(each) for each in found_in if each]
        return digest(hashes, [shard.size for shard in self.stream])


def _in_order(labels: Mapping[str, str]) -> tuple[str, ...]:
    numeric = all(is_number(name) and "," not in name for name in labels)
    return tuple(sorted(labels, key=lambda name: (float(name) if numeric else 0, name)))


def reading_of(config: Config) -> Reading:
    task, options = tasks.configure(config.task)
    reading = Reading(config.data, task.fields_for(options), task.group_by)
    return dataclasses.replace(reading, arranger=task.arranger, also_group_by=task.also_group_by)


def uses_sample(data: DataConfig) -> bool:
    return not (data.hub or data.sources) and all(getattr(data, name) is None for name in SPLITS)


def find_shards(reading: Reading, only: str | None = None) -> dict[str, list[Shard]]:
    """The shards of each split that there is. A missing file is refused here, and quickly."""
    data = reading.data
    if uses_sample(data):
        return {
            name: [file_shard(SAMPLE_FOLDER / f"{name}.tsv")._replace(name="the embedded sample")]
            for name in SPLITS
        }
    named = {name: getattr(data, name) for name in SPLITS if getattr(data, name) is not None}
    if data.hub is None:
        return {name: file_shards(f"data.{name}", each, reading) for name, each in named.items()}
    from plait.sources.hub import Hub

    hub = Hub(data)
    taken = str(list(named.values()))  # a split that the user has given a role gets no other
    require(
        only or "train" in named or not re.search(r"\btrain\b", taken),
        "Held-out rows are taken from the train split, and all of that would be trained on. Name "
        "the rest too, as in 'data.validation=train[:10%]' 'data.train=train[10%:]'.",
    )
    free = [name for name in hub.splits if name not in taken]
    usual = {name: name for name in SPLITS if name in free}
    aliases = [name for name in free if name.lower() in VALIDATION_NAMES]
    if aliases and not reading.is_version_1:
        usual.setdefault("validation", aliases[0])
    named = {only: named[only]} if only else {"train": "train"} | usual | named
    return {name: hub.shards(f"data.{name}", value) for name, value in named.items()}


def load_corpus(
    data: DataConfig,
    reading: Reading,
    seed: int,
    must_hold_out: bool = True,
    data_version: int = DATA_VERSION,
) -> Corpus:
    reading = dataclasses.replace(reading, is_version_1=data_version == 1)
    shards = find_shards(reading)
    require("train" in shards, "Name the training data too, with data.train=FILE.")
    if data_version > 1:
        require_apart(shards, reading)
    stream = shards["train"] if data.streaming else []
    if stream and data_version > 1 and reading.with_targets:
        start = load_split(_head("train", stream, reading), reading)
        if is_grouped_by_target(start):
            say("The rows are grouped by label, so they are read whole, to be shuffled.")
            stream = []
    splits = {}
    for name in SPLITS:
        if name not in shards:
            continue
        parts = _head(name, shards[name], reading) if stream else shards[name]
        # Benchmarks publish their test texts without labels, or with -1 for each.
        optional = name == "test" and data.hub is not None
        if optional and not _has_labels(parts, reading):
            say(f"The test split of {data.hub} has no labels, so it will not be scored.")
        else:
            splits[name] = load_split(parts, reading)
    corpus = Corpus(splits, splits["train"], reading, stream, data_version)
    if data_version > 1:
        require_no_copy(splits)
        if reading.with_targets:
            refuse_false_labels(splits["train"], reading)
        for name, labels in splits["train"].labels.items():
            reading.fields[name].review(labels)
    for split in splits.values():
        if stream and reading.needs_targets:
            _require_collected(split, corpus.labels)
        require_compatible(split, corpus.labels, corpus.whole_train.columns, reading)
    if "validation" not in splits:
        held = hold_out(splits["train"], data.holdout, seed, reading, data_version)
        require(
            held or not must_hold_out,
            f"{splits['train'].name} has too few different rows to hold some out for validation. "
            "Add rows, or name a file with data.validation.",
        )
        corpus.splits = held | {name: splits[name] for name in splits if name not in held}
    return corpus


def _unknown(split: Split, known: Mapping[str, Iterable[str]]) -> Iterator[tuple[str, str, str]]:
    """The field, the name and the place of each label that is not known."""
    for name, places in split.labels.items():
        labels = set(known.get(name, ()))
        yield from ((name, label, places[label]) for label in places if label not in labels)


def _require_collected(split: Split, labels: Mapping[str, Iterable[str]]) -> None:
    unseen = sorted(label for _, label, _ in _unknown(split, labels))
    require(
        not unseen,
        f"{split.name} has the label {listing(unseen, 3)}, and the start of the stream, where "
        "labels are collected, has not. Correct it, or turn data.streaming off.",
    )


def require_compatible(
    split: Split, labels: Mapping[str, Iterable[str]], columns: dict[str, Any], reading: Reading
) -> None:
    """Refuse rows that a model trained with these labels and columns cannot be scored on."""
    if not reading.with_targets:
        return
    require_same_label_columns(split.name, split.columns, columns, reading.fields)
    if unknown := next(_unknown(split, labels), None):
        name, label, where = unknown
        advice = reading.fields[name].advice
        if label in MARKS:
            advice = f"If it means that a row has no label, set data.unlabelled={label}."
        raise PlaitError(
            f"{where}: the label {label!r} does not occur in training, whose labels are "
            f"{listing(labels.get(name, ())) or 'none'}. Correct it, or train with rows that have "
            f"it. {advice}".rstrip()
        )
    if reading.arranger:  # a model that learned from one shape may be scored on another
        return
    found = len(texts_in(split.columns, reading.fields))
    held = {1: "single texts", 2: "pairs"}.get(found, f"{found} texts in a row")
    require(
        found == len(texts_in(columns, reading.fields)),
        f"{split.name} holds {held}, and the training data does not. Choose the columns with "
        f"{reading.keys}.",
    )


def _has_labels(shards: Sequence[Shard], reading: Reading) -> bool:
    if not reading.with_targets:
        return True
    rows = (entry.row for shard in shards for entry in shard.read(reading))
    targets = (row.values.get(name) for row in rows for name in reading.targets)
    try:
        return any(target not in ("-1", "-1.0") for target in targets)
    except MissingValue:
        return False


def _spread(shards: Sequence[Shard]) -> list[Shard]:
    return [shards[n] for n in np.unique(np.linspace(0, len(shards) - 1, HEAD_SHARDS).astype(int))]


def _head(name: str, shards: Sequence[Shard], reading: Reading) -> Sequence[Shard]:
    """A bounded stand-in for a split that is too large to read whole."""
    # Labelled rows are often sorted by label, so their start would give a false score.
    if name != "train" and (reading.data.hub is None or reading.targets):
        return shards
    chosen = _spread(shards)
    rows = (HEAD_ROWS if name == "train" else MOST_ROWS) // len(chosen)
    limits = (rows, HEAD_CHARACTERS // len(chosen))
    return [
        shard._replace(name=f"the start of {shard.name}", read=partial(_start, shard, *limits))
        for shard in chosen
    ]


def _start(shard: Shard, rows: int, characters: int, reading: Reading) -> Iterator[Entry]:
    for entry in itertools.islice(pieces(shard.read(reading), reading), rows):
        yield entry._replace(continues=False)
        characters -= size_of(entry)
        if characters <= 0:
            return
