"""What a task does before and after its network. It is in NumPy, so a graph may be the network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from plait.contract.discovery import discover_pipelines
from plait.contract.field import Fields
from plait.contract.rows import Example, Row
from plait.contract.task_spec import TaskSpec
from plait.contract.texts import TEXTS
from plait.errors import require

Class = TypeVar("Class", bound=type)
TOKENS_FOR_EACH_ROW = 256  # of the batch size, that one pass may take


class Network(Protocol):
    def __call__(self, examples: Sequence[Example]) -> list[NDArray[Any]]:
        """The head's outputs for each example or, if it reads tokens, at each of its `columns`."""


class Pipeline(ABC):
    """Neither it nor its file may import torch."""

    name: ClassVar[str]
    fields: ClassVar[Fields] = TEXTS  # the task's
    head_values: ClassVar[tuple[str, ...]] = ()  # the head's small tensors that it reads

    @dataclass
    class Options:
        """What `predict` takes."""

    def __init__(
        self, config: Mapping[str, Any], spec: TaskSpec, head: Mapping[str, NDArray[Any]]
    ) -> None:
        self.config, self.spec, self.head = config, spec, head
        self.tokenizer = spec.tokenizer

    @abstractmethod
    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        """One JSON object for each row. `network` takes any number of examples at once."""


class Pipelines:
    def __init__(self) -> None:
        self._classes: dict[str, type[Pipeline]] = {}

    def register(self, name: str) -> Callable[[Class], Class]:
        def decorate(pipeline: Class) -> Class:
            pipeline.name, self._classes[name] = name, pipeline  # type: ignore[attr-defined]
            return pipeline

        return decorate

    def usable(self) -> list[type[Pipeline]]:
        discover_pipelines()
        return list(self._classes.values())

    def __getitem__(self, name: str) -> type[Pipeline]:
        discover_pipelines()
        require(
            name in self._classes,
            f"There is no pipeline called {name}. Install its plugin, or name its folder in "
            "PLAIT_PLUGINS. Its file must be in pipelines/ there.",
        )
        return self._classes[name]


pipelines = Pipelines()


def in_batches(
    run: Callable[[list[Example]], NDArray[Any]], batch_size: int, least_fill: float = 0.0
) -> Network:
    """A network from a function of one batch, which is given examples of like length.

    `least_fill` is the share of a batch's longest example that its shortest must reach.
    """

    def network(examples: Sequence[Example]) -> list[NDArray[Any]]:
        outputs: dict[int, NDArray[Any]] = {}
        for places in _batches([len(each["ids"]) for each in examples], batch_size, least_fill):
            batch = [examples[place] for place in places]
            found: Any = run(batch)
            if "columns" in batch[0]:
                found = np.split(found, np.cumsum([len(each["columns"]) for each in batch])[:-1])
            outputs.update(zip(places, found, strict=True))
        return [outputs[place] for place in range(len(examples))]

    return network


def _batches(lengths: list[int], size: int, least_fill: float) -> Iterator[list[int]]:
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        longest = lengths[batch[0]] if batch else 0
        is_full = len(batch) == size or (len(batch) + 1) * longest > TOKENS_FOR_EACH_ROW * size
        if batch and (is_full or lengths[place] < least_fill * longest):
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
