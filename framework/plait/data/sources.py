"""Loading a run's rows, whether they are one corpus or a mixture of several."""

from dataclasses import replace

import numpy as np

from plait.config.mixture import sources_of
from plait.config.schema import DataConfig
from plait.data.corpus import DATA_VERSION, Corpus, find_shards, load_corpus
from plait.data.overlap import require_apart, require_no_copy
from plait.data.pooled import PooledSplit
from plait.data.split import Split, load_split
from plait.errors import PlaitError, require
from plait.sources.reading import Reading
from plait.sources.shards import Shard, file_shards


def load_data(
    data: DataConfig,
    reading: Reading,
    seed: int,
    must_hold_out: bool = True,
    data_version: int = DATA_VERSION,
) -> Corpus:
    if not data.sources:
        return load_corpus(data, reading, seed, must_hold_out, data_version)
    common = {
        name: file_shards(f"data.{name}", named, reading)
        for name, named in (("validation", data.validation), ("test", data.test))
        if named is not None
    }
    shards = source_shards(reading)
    for own in shards.values():
        for held in (common, *shards.values()):
            require_apart({**held, "train": own["train"]}, reading)
    sources = {
        name: load_corpus(each, replace(reading, data=each), seed, must_hold_out, data_version)
        for name, each in sources_of(data).items()
    }
    _require_different(sources)
    sources = {name: _apart_from_others(name, sources) for name in sources}
    splits: dict[str, Split] = {}
    for split in ("train", "validation"):
        if parts := {name: n.splits[split] for name, n in sources.items() if split in n.splits}:
            splits[split] = PooledSplit.of(parts)
    splits |= {name: load_split(each, reading) for name, each in common.items()}
    for each in sources.values():
        require_no_copy(splits | {"train": each.whole_train})
    return Corpus(splits, splits["train"], reading, (), data_version, sources)


def source_shards(reading: Reading) -> dict[str, dict[str, list[Shard]]]:
    """Those of each source that is in files. A missing one is refused here, and quickly."""
    require(
        not (reading.with_targets or reading.arranger),
        "data.sources mixes running text, and this task learns from labelled or paired rows. "
        "List the files instead, as in 'data.train=[a.csv,b.csv]'.",
    )
    found = {}
    for name, each in sources_of(reading.data).items():
        try:
            if each.hub is None:
                found[name] = find_shards(replace(reading, data=each))
        except PlaitError as error:
            raise PlaitError(f"In data.sources.{name}: {error}") from None
    return found


def _require_different(sources: dict[str, Corpus]) -> None:
    names: dict[str, str] = {}
    for name, corpus in sources.items():
        first = names.setdefault(corpus.whole_train.fingerprint, name)
        require(
            first == name,
            f"data.sources.{first} and data.sources.{name} hold the same rows. Keep one of them, "
            "with the weight of both.",
        )


def _apart_from_others(name: str, sources: dict[str, Corpus]) -> Corpus:
    """Without the held-out texts that another source trains on."""
    corpus = sources[name]
    held = corpus.splits.get("validation")
    if held is None or held.keep is None:
        return corpus
    keep, keys = held.keep.copy(), held.index["key"]
    for other in sources.values():
        keep[held.keep] &= ~np.isin(keys, other.splits["train"].index["key"])
    require(
        keep.any(),
        f"Every row that data.sources.{name} holds out stands in another source too. Name rows of "
        f"its own with data.sources.{name}.validation.",
    )
    return replace(corpus, splits=corpus.splits | {"validation": replace(held, keep=keep)})
