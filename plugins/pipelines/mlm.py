"""The likeliest tokens for each [MASK]."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import Example, Network, Pipeline, Row, pipelines, require_positive

from ._probabilities import softmax

MOST_EXAMPLES = 32  # whose scores for the whole vocabulary are held at once


@pipelines.register("mlm")
class MaskPipeline(Pipeline):
    @dataclass
    class Options:
        top_k: int = field(default=5, metadata={"help": "candidates to list, 5 unless set"})

        def __post_init__(self) -> None:
            require_positive("", self, "top_k")

    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        answers: list[dict[str, Any]] = [{"masks": []} for _ in rows]
        owned = (
            (answer, example)
            for row, answer in zip(rows, answers, strict=True)
            for example in self._around_masks(row)
            if example["columns"]
        )
        while chunk := list(itertools.islice(owned, MOST_EXAMPLES)):
            for (answer, _), logits in zip(chunk, network([n for _, n in chunk]), strict=True):
                answer["masks"] += [self._ranked(each, options.top_k) for each in softmax(logits)]
        return answers

    def _ranked(self, scores: NDArray[Any], count: int) -> list[dict[str, Any]]:
        ordinary = np.flatnonzero(~self.tokenizer.is_special)
        count = min(count, len(ordinary))
        best = ordinary[np.argpartition(-scores[ordinary], count - 1)[:count]].tolist()
        return [
            {"token": self.tokenizer.decode([token]).strip(), "score": float(scores[token])}
            for token in sorted(best, key=lambda token: -scores[token])
        ]

    def _around_masks(self, row: Row) -> Iterator[Example]:
        """The row whole or, if it is too long, a window around each mask."""
        mask, length = self.tokenizer.mask_id, self.spec.max_length
        example = self.tokenizer.frame(*map(self.tokenizer.encode_prompt, row.texts))
        ids = example["ids"]
        columns = [column for column, token in enumerate(ids) if token == mask]
        if len(ids) <= length:
            yield example | {"columns": columns}
            return
        for column in columns:
            start = max(1, min(column - length // 2 + 1, len(ids) - length + 1))
            window = self.tokenizer.frame(ids[start : start + length - 2])
            yield window | {"columns": [column - start + 1]}
