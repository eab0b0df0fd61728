"""A split's examples: prepared by the task, cached, and read through a memory map.

Each is stored as JSON of its own, so no example's keys or types are taken from another's.
"""

import dataclasses
import itertools
import json
import os
import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from torch import Tensor

from plait.console import progress_bar
from plait.contract.rows import Example, Row, sequences_of, size_of_example
from plait.contract.task import Task
from plait.data.cache import cached
from plait.data.split import Split
from plait.errors import PlaitError, counted, require
from plait.files import read_json, write_json
from plait.source_code import source_of

SCHEMA = pa.schema([("example", pa.large_string())])
SIZE = np.dtype("<u4")
SAMPLE_TOKENS = 3_000_000  # what a new head gets to see of unlabelled text


class Examples:
    beside: Mapping[str, "Examples"] = {}  # of a mixture's sources, to be scored whenever these are

    def __init__(self, folder: Path, split: Split) -> None:
        self.split, self.rows = split, split.rows
        self.counts: Counter[str] = Counter(read_json(folder / "counts.json"))
        self.dataset = datasets.Dataset.from_file(str(folder / "examples.arrow"))
        self.sizes = np.memmap(folder / "sizes.bin", SIZE, "r")  # each one's tokens

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def mean_size(self) -> float:
        return self.counts["tokens"] / len(self)

    def take(self, numbers: Sequence[int]) -> list[Example]:
        stored = self.dataset.data.fast_gather(numbers)[0].to_pylist() if len(numbers) else []
        return list(json.loads(f"[{','.join(stored)}]"))

    def take_with(self, companions: Tensor, numbers: Sequence[int]) -> list[Example]:
        """Each with the examples at the places that its row of `companions` lists."""
        places = companions[list(numbers)]
        others = iter(self.take(places[places >= 0].tolist()))
        return [
            example | {"companions": list(itertools.islice(others, count))}
            for example, count in zip(
                self.take(numbers), (places >= 0).sum(1).tolist(), strict=True
            )
        ]

    def sample(self, whole: bool) -> Iterator[Example]:
        """All the examples or, unless they must be `whole`, a fixed draw from a large corpus."""
        numbers: Sequence[int] = range(len(self))
        if not whole and self.counts["tokens"] > SAMPLE_TOKENS:
            size = max(1, len(self) * SAMPLE_TOKENS // self.counts["tokens"])
            numbers = sorted(random.Random(0).sample(numbers, size))
        for start in range(0, len(numbers), 1000):
            yield from self.take(numbers[start : start + 1000])

    def describe(self) -> str:
        tokens = self.counts["tokens"]
        truncated = f"{min(1, self.counts['truncated'] / self.rows):.1%} of rows truncated"
        if windowed := self.counts["windowed"]:
            truncated += f", {counted(windowed, 'long row')} read in windows"
        if self.counts["silent"]:
            truncated = "the task does not say which rows it truncated"
        return (
            f"{counted(self.rows, 'row')} in {counted(len(self), 'example')}, {tokens:,} tokens, "
            f"{self.counts['unknown'] / tokens:.2%} [UNK], {truncated}"
        )


def cache_options(task: Task) -> dict[str, Any]:
    """The options that examples may depend on: all, but for those that this very class exempts."""
    exempt = vars(type(task)).get("training_options", ())
    return {key: each for key, each in dataclasses.asdict(task.config).items() if key not in exempt}


def prepare_examples(split: Split, task: Task) -> Examples:
    spec = task.spec
    key = [split.folder.name, split.fingerprint, spec.tokenizer.definition, spec.max_length]
    key += [spec.windows, spec.vocab_size, spec.labels, spec.other_labels, spec.sentence_recipe]
    key += [task.name, cache_options(task), source_of(type(task))]
    return Examples(cached("examples", key, lambda folder: _write(folder, split, task)), split)


def _as_list(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise PlaitError(
        f"prepare put a {type(value).__name__} in an example, which cannot be cached. Use numbers, "
        "strings, lists and dicts."
    )


to_json = json.JSONEncoder(separators=(",", ":"), default=_as_list).encode


def _prepared(split: Split, task: Task) -> Iterator[tuple[int, list[Example]]]:
    """Chunks in order. Tokenizers release the GIL, so threads keep every core busy."""

    def prepare(rows: list[Row]) -> tuple[int, list[Example]]:
        return len(rows), list(task.prepare(rows))

    threads = min(4, os.cpu_count() or 1)
    waiting: deque[Future[tuple[int, list[Example]]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for chunk in split.chunks():
            waiting.append(pool.submit(prepare, chunk))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _write(folder: Path, split: Split, task: Task) -> None:
    counts: Counter[str] = Counter()
    with (
        pa.ipc.new_stream(str(folder / "examples.arrow"), SCHEMA) as writer,
        (folder / "sizes.bin").open("wb") as sizes,
        progress_bar() as bar,
    ):
        job = bar.add_task("Tokenizing", total=len(split.index), detail="")
        for rows, examples in _prepared(split, task):
            bar.update(job, advance=rows, detail=f"{counts['tokens']:,} tokens")
            if examples:
                counts.update(_count(examples, task))
                writer.write_batch(pa.record_batch([list(map(to_json, examples))], SCHEMA))
                sizes.write(np.array(list(map(size_of_example, examples)), SIZE).tobytes())
    require(counts["tokens"], f"{split.name} holds no text that the tokenizer keeps.")
    write_json(folder / "counts.json", counts)


def _count(examples: list[Example], task: Task) -> dict[str, int]:
    require(
        all("ids" in each for each in examples),
        f"{task.name}.prepare must give each example its `ids`.",
    )
    # Several examples of one row may each say that it was cut.
    cut = {each.get("row", n) for n, each in enumerate(examples) if each.get("truncated")}
    sequences = [own["ids"] for each in examples for own in sequences_of(each)]
    return {
        "tokens": sum(map(len, sequences)),
        "unknown": sum(list(ids).count(task.tokenizer.unknown_id) for ids in sequences),
        "windowed": sum(bool(each.get("windows")) for each in examples),
        "truncated": len(cut),
        "silent": sum("truncated" not in each for each in examples),
    }
