"""How many readers a stream's shards can be dealt to, without changing what it is made of.

Every reader gives the same part of each step. One that had less to read would come round to its
rows again sooner than the others, so they must all have about as much.
"""

import numpy as np

from plait.contract.rows import size_of_example
from plait.contract.task import Task
from plait.data.corpus import Corpus
from plait.data.pieces import pieces, size_of
from plait.data.stream import dealt
from plait.sources.shards import Shard

UNEVEN = 1.2  # the most that one reader may have, over the least
MEASURED_SHARDS = 32  # more than these are taken to be alike, once they are dealt
SAMPLE_CHARACTERS = 200_000


def count_readers(corpus: Corpus, task: Task, most: int, in_tokens: bool) -> int:
    """A power of two, so that it divides among the usual numbers of devices."""
    shards = corpus.stream
    readers = 1 << (max(1, min(most, len(shards))).bit_length() - 1)
    loads = np.array([shard.size or 1 for shard in shards], dtype=np.float64)
    if readers > 1 and len(shards) <= MEASURED_SHARDS and all(shard.size for shard in shards):
        loads = np.array([_load(shard, corpus, task, in_tokens) for shard in shards])
    while readers > 1:
        totals = [loads[hand].sum() for hand in dealt(shards, readers)]
        if 0 < max(totals) <= UNEVEN * min(totals):
            break
        readers //= 2
    return readers


def _load(shard: Shard, corpus: Corpus, task: Task, in_tokens: bool) -> float:
    """Its tokens or its examples, by its size and by its start."""
    rows, characters = [], 0
    for entry in pieces(shard.read(corpus.reading), corpus.reading):
        rows.append(entry.row)
        characters += size_of(entry)
        if characters >= SAMPLE_CHARACTERS:
            break
    sizes = list(map(size_of_example, task.prepare(rows))) if rows else []
    length = sum(len(text.encode()) for row in rows for text in row.texts)
    return shard.size * (sum(sizes) if in_tokens else len(sizes)) / max(1, length)
