"""The rows and the examples of a mixture's sources, seen as one split."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.contract.rows import Example, Row
from plait.contract.task import Task
from plait.data.cache import digest
from plait.data.examples import Examples, prepare_examples
from plait.data.split import Split
from plait.errors import listing


@dataclass(frozen=True)
class PooledSplit(Split):
    """It has no labels. What it says of its files' layout is the first part's."""

    parts: Mapping[str, Split] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Mapping[str, Split]) -> "PooledSplit":
        first = next(iter(parts.values()))
        return cls(first.folder, listing(parts), first.fields, None, parts)

    @cached_property
    def offsets(self) -> dict[str, int]:
        """What is added to the numbers of each part's rows, so that no two are the same."""
        sizes = [len(replace(each, keep=None).index) for each in self.parts.values()]
        return dict(zip(self.parts, np.cumsum([0, *sizes]).tolist(), strict=False))

    @property
    def index(self) -> NDArray[Any]:
        return np.concatenate([each.index for each in self.parts.values()])

    @cached_property
    def rows(self) -> int:
        return sum(each.rows for each in self.parts.values())

    @cached_property
    def fingerprint(self) -> str:
        return digest([each.fingerprint for each in self.parts.values()])

    def chunks(self) -> Iterator[list[Row]]:
        for name, part in self.parts.items():
            for chunk in part.chunks():
                yield [replace(row, number=row.number + self.offsets[name]) for row in chunk]


class PooledExamples(Examples):
    def __init__(self, split: PooledSplit, task: Task) -> None:
        self.parts = {name: prepare_examples(each, task) for name, each in split.parts.items()}
        self.split, self.rows = split, split.rows
        self.counts = sum((each.counts for each in self.parts.values()), Counter())
        self.starts = np.cumsum([0, *map(len, self.parts.values())])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, numbers: Sequence[int]) -> list[Example]:
        wanted, taken = np.array(numbers, dtype=np.int64), dict[int, Example]()
        for part, start in zip(self.parts.values(), self.starts, strict=False):
            own = wanted[(start <= wanted) & (wanted < start + len(part))]
            taken |= zip(own.tolist(), part.take((own - start).tolist()), strict=True)
        return [taken[number] for number in numbers]


def examples_of(split: Split, task: Task) -> Examples:
    if isinstance(split, PooledSplit):
        return PooledExamples(split, task)
    return prepare_examples(split, task)


def parts_of(examples: Examples) -> Mapping[str, Examples]:
    """By their source's name, which is empty where there is no mixture."""
    return examples.parts if isinstance(examples, PooledExamples) else {"": examples}
