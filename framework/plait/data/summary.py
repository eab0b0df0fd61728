"""What was read, in a few lines: the same for `plait data` and for training."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plait.console import one_line
from plait.data.corpus import Corpus
from plait.data.pooled import PooledSplit
from plait.data.split import Split
from plait.errors import counted, listing


def summarise(corpus: Corpus) -> Iterator[str]:
    for name, source in corpus.sources.items():
        yield f"source {name}:"
        yield from (f"  {line}" for line in summarise(source))
        if (held := source.splits.get("validation")) and held.keep is None:
            others = [n.splits["train"] for n in corpus.sources.values() if n is not source]
            is_shared = [np.isin(held.index["key"], each.index["key"]) for each in others]
            if shared := int(np.any(is_shared, axis=0).sum()):
                yield f"    {shared:,} of these texts stand in another source's training"
    for name, split in corpus.splits.items():
        if isinstance(split, PooledSplit):
            continue
        index = split.index
        sizes = np.bincount(index["source"] - index["source"][0], weights=index["size"])
        sizes = sizes[np.unique(index["source"] - index["source"][0])]
        yield f"{name}: {counted(split.rows, 'row')}, {split.name}"
        if split.keep is None or name == "train":
            yield from _layouts(split)
        yield (
            f"  characters in a row: shortest {sizes.min():,.0f}, median {np.median(sizes):,.0f}, "
            f"longest {sizes.max():,.0f}"
        )
        if empty := int((sizes == 0).sum()):
            yield f"  {counted(empty, 'row')} with no text"
        yield from _label_counts(split)
        if name == "train":
            for labels in split.labels.values():
                yield from _lookalikes(list(labels))
        if split.keep is None or name == "train":
            of = "" if split.keep is None else ", held-out ones included,"
            for note, count in split.about["notes"].items():
                yield f"  {counted(count, 'row')}{of} {one_line(note)}"
            for reason, count in split.about["left_out"].items():
                yield f"  left out: {counted(count, 'row')} {one_line(reason)}"
        if name != "train":
            yield from _overlaps(corpus, name)


def _overlaps(corpus: Corpus, name: str) -> Iterator[str]:
    split = corpus.splits[name]

    def shared_with(other: str) -> int:
        return int(np.isin(split.index["key"], corpus.splits[other].index["key"]).sum())

    if not corpus.stream:
        if split.keep is None:
            yield f"  {shared_with('train'):,} of these texts also stand in training"
    elif any(each is split for each in corpus.kept_from_stream()):
        yield "  the stream skips any training row that has one of these texts"
    if name == "test" and "validation" in corpus.splits and (shared := shared_with("validation")):
        yield f"  {shared:,} of these texts also stand in validation, which chooses the model"


def _layouts(split: Split) -> Iterator[str]:
    layouts = split.about["layouts"]
    for layout in layouts:
        indent = "  "
        if len(layouts) > 1:
            yield f"  in {listing((Path(each).name for each in layout['source']), 3)}:"
            indent = "    "
        if layout["form"]:
            yield f"{indent}read as {layout['form']}"
        if layout["shape"]:
            yield f"{indent}it holds {layout['shape']}"
        roles = ", ".join(
            f"{name} = [{listing(column, 40)}]"
            if isinstance(column, list)
            else f"{name} = {column}"
            for name, column in layout["columns"].items()
        )
        note = {True: "; the first row is a header", False: "; no header", None: ""}
        yield f"{indent}columns: {one_line(roles)}{note[layout['header']]}"
        if unused := layout["unused"]:
            yield f"{indent}unused columns: {one_line(', '.join(unused))}"


def _label_counts(split: Split) -> Iterator[str]:
    for name in split.labels:
        counts = Counter(split.label_counts(name)).most_common()
        title = "labels" if len(split.labels) == 1 else f"labels of {name}"
        yield f"  {title}: {listing(f'{one_line(label)} ({n:,})' for label, n in counts)}"


def _lookalikes(labels: list[str]) -> Iterator[str]:
    """Labels are never merged, but `Good` beside `good.` is more often a slip than a class."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".。")].append(label)
    if alike := [one_line(" / ".join(each)) for each in spellings.values() if each[1:]]:
        yield f"  spelled alike, yet read as different labels: {listing(alike, 5)}"
