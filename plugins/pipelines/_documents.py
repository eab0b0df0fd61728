"""One answer for a text or a pair, which is cut into windows if it is too long for the encoder."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import Example, Network, Pipeline, Row, TaskSpec, Tokenizer, windows_of

MOST_OVERLAP = 32  # tokens, so that most sentences stand whole in some window


def _stretches(ids: list[int], room: int) -> list[list[int]]:
    """As few as cover it, all of about one length."""
    if len(ids) <= room:
        return [ids]
    overlap = min(MOST_OVERLAP, room // 4)
    count = math.ceil((len(ids) - overlap) / (room - overlap))
    starts = [number * (len(ids) - overlap) // count for number in range(count + 1)]
    return [ids[starts[number] : starts[number + 1] + overlap] for number in range(count)]


def in_windows(tokenizer: Tokenizer, row: Row, max_length: int) -> Example:
    """The shorter text of a pair stands whole in each window, if it fits in half of one."""
    texts = tokenizer.encode(row.texts)
    room = max_length - (tokenizer.pair_marks if texts[1:] else 2)
    rooms = [room]
    if texts[1:]:
        shorter = min(*map(len, texts), room // 2)
        rooms = [shorter, room - shorter][:: 1 if len(texts[0]) <= len(texts[1]) else -1]
    parts = [_stretches(ids, max(1, own)) for ids, own in zip(texts, rooms, strict=True)]
    count = max(map(len, parts))
    first, *others = (
        tokenizer.frame(*(each[number * len(each) // count] for each in parts))
        for number in range(count)
    )
    return first | {"windows": others, "truncated": False}


def whole_rows(spec: TaskSpec, rows: Sequence[Row]) -> Iterator[Example]:
    """An example for each row, with no text lost if the model reads windows."""
    for row, example in zip(rows, spec.tokenizer.encode_rows(rows, spec.max_length), strict=True):
        is_long = example["truncated"] and spec.windows
        yield in_windows(spec.tokenizer, row, spec.max_length) if is_long else example


class PooledPipeline(Pipeline):
    def outputs(self, rows: Sequence[Row], network: Network) -> list[list[NDArray[Any]]]:
        """The head's, for each window of each row."""
        windows = list(map(windows_of, whole_rows(self.spec, rows)))
        found = iter(network([each for own in windows for each in own]))
        return [list(itertools.islice(found, len(own))) for own in windows]

    def logits(self, rows: Sequence[Row], network: Network) -> NDArray[Any]:
        """(rows, labels). As in training, windows give the mean of their uncalibrated odds."""
        temperature = self.head["temperature"]

        def joined(windows: list[NDArray[Any]]) -> Any:
            odds = np.logaddexp.reduce(np.stack(windows).astype(np.float64) * temperature)
            return (odds - math.log(len(windows))) / temperature

        return np.stack([joined(n) if n[1:] else n[0] for n in self.outputs(rows, network)])
