"""What was read, in a few lines: the same for `plait data` and for training."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from plait.console import one_line
from plait.data.corpus import Corpus
from plait.data.split import Split
from plait.errors import counted, listing


def summarise(corpus: Corpus) -> Iterator[str]:
    for name, split in corpus.splits.items():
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
        if labels := list(split.about["labels"]):
            yield f"  labels: {_label_counts(split, labels)}"
            if name == "train":
                yield from _lookalikes(labels)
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
    for columns, header in split.about["layouts"]:
        roles = ", ".join(f"{role} = {name}" for role, name in columns.items())
        note = {True: "; the first row is a header", False: "; no header", None: ""}[header]
        yield f"  columns: {roles}{note}"


def _label_counts(split: Split, labels: list[str]) -> str:
    labels = list(map(one_line, labels))
    numbers = split.index["label"]
    if numbers.max() < 0:  # tags belong to words, not to rows
        return listing(sorted(labels))
    counts = np.bincount(numbers[numbers >= 0], minlength=len(labels))
    return listing(f"{labels[n]} ({counts[n]:,})" for n in np.argsort(-counts, kind="stable"))


def _lookalikes(labels: list[str]) -> Iterator[str]:
    """Labels are never merged, but `Good` beside `good.` is more often a slip than a class."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".。")].append(label)
    if alike := [one_line(" / ".join(each)) for each in spellings.values() if each[1:]]:
        yield f"  spelled alike, yet read as different labels: {listing(alike, 5)}"
