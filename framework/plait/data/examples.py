"""A split's examples: prepared by the task, cached as Arrow, and read through a memory map."""

import os
import random
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc

from plait.console import progress_bar
from plait.contract.registry import source_of
from plait.contract.rows import Example, Row
from plait.contract.task import Task
from plait.data.cache import cached
from plait.data.split import Split
from plait.errors import counted, require
from plait.files import read_json, write_json

SAMPLE_TOKENS = 3_000_000  # what a new head gets to see of unlabelled text


class Examples:
    def __init__(self, folder: Path, rows: int) -> None:
        self.rows = rows
        self.counts: dict[str, int] = read_json(folder / "counts.json")
        self.dataset = datasets.Dataset.from_file(str(folder / "examples.arrow"))

    def __len__(self) -> int:
        return len(self.dataset)

    def take(self, numbers: Sequence[int]) -> list[Example]:
        return list(self.dataset.data.fast_gather(numbers).to_pylist()) if len(numbers) else []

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
        return (
            f"{counted(self.rows, 'row')} in {counted(len(self), 'example')}, {tokens:,} tokens, "
            f"{self.counts['unknown'] / tokens:.2%} [UNK], "
            f"{self.counts['truncated'] / self.rows:.1%} of rows truncated"
        )


def prepare_examples(split: Split, task: Task) -> Examples:
    spec = task.spec
    key = [split.folder.name, split.fingerprint, spec.tokenizer.definition, spec.max_length]
    key += [spec.labels, task.name, task.preparation_options(), source_of(type(task))]
    return Examples(cached("examples", key, lambda folder: _write(folder, split, task)), split.rows)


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
    counts = {"tokens": 0, "unknown": 0, "truncated": 0}
    writer: Any = None
    with pa.OSFile(str(folder / "examples.arrow"), "wb") as file, progress_bar() as bar:
        job = bar.add_task("Tokenizing", total=len(split.index), detail="")
        for rows, examples in _prepared(split, task):
            bar.update(job, advance=rows, detail=f"{counts['tokens']:,} tokens")
            if not examples:
                continue
            require("ids" in examples[0], f"{task.name}.prepare must give each example its `ids`.")
            if writer is None:
                schema = _schema(examples)
                writer = pa.ipc.new_stream(file, schema)
            batch = pa.RecordBatch.from_pylist(examples, schema)
            writer.write_batch(batch)
            ids = batch["ids"].flatten()
            counts["tokens"] += len(ids)
            counts["unknown"] += pc.sum(pc.equal(ids, task.tokenizer.unknown_id)).as_py() or 0
            counts["truncated"] += sum(bool(each.get("truncated")) for each in examples)
        require(writer, f"{split.name} holds no text that the tokenizer keeps.")
        writer.close()
    write_json(folder / "counts.json", counts)


def _schema(examples: list[Example]) -> Any:
    """Lists of whole numbers are stored in 32 bits, as are lists that are all empty so far."""
    narrow = (pa.list_(pa.int64()), pa.list_(pa.null()))
    return pa.schema(
        field.with_type(pa.list_(pa.int32())) if field.type in narrow else field
        for field in pa.RecordBatch.from_pylist(examples).schema
    )
