"""Data sets that `datasets` finds by name or in a folder."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import huggingface_hub

from plait.config.schema import DataConfig
from plait.errors import LOG_IN, PlaitError, require, suggest
from plait.sources.entries import Entry, entries_of, joined
from plait.sources.parquet import table_from_dicts
from plait.sources.reading import Reading
from plait.sources.shards import Shard, Slice, file_shard


def data_set_commit(name: str, revision: str | None) -> str | None:
    """The commit that `revision` stands for now, if the hub can be asked."""
    try:
        return huggingface_hub.dataset_info(name, revision=revision, timeout=30).sha
    except Exception:  # `datasets` will use its cache, or explain what is wrong
        return revision


class Hub:
    def __init__(self, data: DataConfig) -> None:
        self.data = data
        folder = Path(data.hub or "").expanduser()
        # A folder called "text" or "json" would otherwise be taken for a loader's name.
        self.name = str(folder.absolute() if folder.is_dir() else folder)
        require(
            not (data.revision and folder.is_dir()),
            f"data.hub={data.hub} is a folder, which has no revisions. Leave data.revision out.",
        )
        self.files: dict[str, list[str]] = {}
        self.saved: Any = None
        datasets.disable_progress_bars() if folder.is_dir() else datasets.enable_progress_bars()
        with self._explained():
            if (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file():
                saved = datasets.load_from_disk(self.name)
                self.saved = saved if isinstance(saved, dict) else {"train": saved}
                self.splits = list(self.saved)
                return
            builder = datasets.load_dataset_builder(self.name, data.subset, revision=data.revision)
        self.splits = [str(name) for name in builder.config.data_files or builder.info.splits]
        # `datasets` rewrites text in CSV and JSON files, and judges a local file by its time
        # alone. So Plait reads local files itself, unless only the card has the class names.
        names_apart = builder.name != "parquet" and builder.info.features
        if (
            folder.is_dir()
            and builder.name in ("csv", "json", "text", "parquet")
            and not names_apart
        ):
            self.files = {str(name): paths for name, paths in builder.config.data_files.items()}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # `datasets` raises a dozen kinds, some from its HTTP client
            advice = "Check the name, data.subset and the network."
            if isinstance(error, datasets.exceptions.DatasetNotFoundError):
                advice = f"Check the name. {LOG_IN}"
            raise PlaitError(
                f"data.hub={self.data.hub} could not be loaded: {error} {advice}"
            ) from None

    def shards(self, key: str, named: Any) -> list[Shard]:
        """The shards of a split such as `train`, `train[:10%]` or `train+validation`."""
        specs = map(str, named) if isinstance(named, list) else str(named).split("+")
        return [shard for spec in specs for shard in self._shards(key, spec.strip())]

    def _shards(self, key: str, spec: str) -> list[Shard]:
        split = spec.partition("[")[0]
        require(
            split in self.splits,
            f"{key}={spec}: {self.data.hub} has no such split. {suggest(split, self.splits)}",
        )
        require(
            re.fullmatch(r"[^[]+(\[(-?\d+%?)?:(-?\d+%?)?\])?", spec),
            f"{key}={spec} is not a split or a slice. Write train, train[:500] or train[:10%].",
        )
        name = f"{self.data.hub} ({spec})"
        if self.files:
            shards = [file_shard(Path(path)) for path in self.files[split]]
        else:
            with self._explained():
                dataset = (self.saved or {}).get(split) or datasets.load_dataset(
                    self.name,
                    self.data.subset,
                    split=split,
                    streaming=self.data.streaming,
                    revision=self.data.revision,
                )
            count = getattr(dataset, "num_shards", 1) if self.data.streaming else 1
            parts = [dataset.shard(count, n) for n in range(count)] if count > 1 else [dataset]
            sources = frozenset([split])
            shards = [
                Shard(name, partial(_read, name, part), partial(_identity, name, part), 0, sources)
                for part in parts
            ]
        return shards if spec == split else [_sliced(name, spec, shards)]


def _read(name: str, dataset: Any, reading: Reading) -> Iterator[Entry]:
    names = dataset.column_names or list(next(iter(dataset), {}))
    features = dataset.features.to_dict() if dataset.features else {}
    return entries_of(name, table_from_dicts(names, dataset, features), reading)


def _identity(name: str, dataset: Any) -> str:
    if isinstance(dataset, datasets.IterableDataset):  # only its start can be had cheaply
        return str([name, list(dataset.take(10))])
    return str(dataset._fingerprint)


def _sliced(name: str, spec: str, shards: list[Shard]) -> Shard:
    def everything(reading: Reading) -> Iterator[Entry]:
        return joined(entry for shard in shards for entry in shard.read(reading))

    bounds = spec[spec.index("[") + 1 : -1].split(":")
    part = Slice(bounds, lambda reading: sum(1 for _ in everything(reading)))

    def read(reading: Reading) -> Iterator[Entry]:
        rows = part.rows(reading)
        return itertools.islice(everything(reading), rows.start, rows.stop)

    def identity() -> str:
        return str([spec, [shard.identity() for shard in shards]])

    sources = frozenset(source for shard in shards for source in shard.sources)
    return Shard(name, read, identity, sources=sources, part=part)
