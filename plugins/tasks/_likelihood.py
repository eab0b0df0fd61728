"""Adding up the log probabilities of some tokens of each text, for `plait score`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from plait import Encoder, Row, Task, VocabularyHead, require

BATCH_TOKENS = 4096
LOGIT_ROWS = 512  # that are held at once


class Query(NamedTuple):
    text: int  # whose sum it is part of
    ids: Sequence[int]
    columns: Sequence[int]  # at which a token is predicted
    targets: Sequence[int]


def encoded(task: Task, rows: Sequence[Row]) -> list[tuple[int, list[int]]]:
    """Each text's number and tokens, the longest first."""
    require(all(row.text_pair is None for row in rows), "Score one text at a time, not a pair.")
    texts = task.tokenizer.encode([row.text for row in rows]) if rows else []
    return sorted(enumerate(texts), key=lambda each: -len(each[1]))


def summed(
    task: Task, encoder: Encoder, head: VocabularyHead, queries: Iterable[Query], texts: int
) -> list[dict[str, Any]]:
    totals, counts = np.zeros(texts), np.zeros(texts, dtype=np.int64)
    for batch in _batches(iter(queries)):
        tokens = task.pad([{"ids": each.ids} for each in batch], encoder)
        device = tokens.ids.device
        hidden = encoder.pick(tokens, tokens.positions(n.columns for n in batch).to(device))
        targets = torch.tensor([token for each in batch for token in each.targets], device=device)
        found = [
            head(encoder, part).float().log_softmax(1).gather(1, wanted[:, None])[:, 0]
            for part, wanted in zip(
                hidden.split(LOGIT_ROWS), targets.split(LOGIT_ROWS), strict=True
            )
        ]
        owners = [each.text for each in batch for _ in each.targets]
        np.add.at(totals, owners, torch.cat(found).cpu().numpy())
        np.add.at(counts, owners, 1)
    return [
        {"log_probability": total, "tokens": count}
        for total, count in zip(totals.tolist(), counts.tolist(), strict=True)
    ]


def _batches(queries: Iterator[Query]) -> Iterator[list[Query]]:
    for first in queries:
        yield [first, *itertools.islice(queries, max(0, BATCH_TOKENS // len(first.ids) - 1))]
