"""The hold-out of runs that began in checkpoint format 1. It must never change.

A resumed run keeps its validation rows, since it has trained on all the others.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.sources.reading import Reading


def held_out_keys(
    index: NDArray[Any], share: float, reading: Reading, generator: np.random.Generator
) -> NDArray[Any]:
    if not reading.targets:
        wanted = max(1, round(share * len(index)))
        run = min(16, max(1, wanted // 20))
        starts = generator.choice(len(index) // run, wanted // run, replace=False) * run
        return np.asarray(index["key"][(starts[:, None] + np.arange(run)).ravel()])
    keys, first = np.unique(index["key"], return_index=True)
    labels = index["label"][first]
    order = generator.permutation(len(keys))
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    quotas = np.minimum(np.maximum(1, np.round(share * sizes)), sizes - 1)
    rank = np.arange(len(order)) - np.repeat(starts, sizes)
    return np.asarray(keys[order[rank < np.repeat(quotas, sizes)]])
