"""Whether rows are grouped by their target, which a stream's small shuffle cannot undo."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.contract.rows import Row
from plait.data.split import Split

STRETCH = 1000  # rows at most


def is_grouped_by_target(split: Split) -> bool:
    """True if two rows of one stretch share a label more often than two rows of a shuffled file.

    It is also true of rows that all have one label, as the start of a large sorted file does.
    """
    labels = np.asarray(split.index["label"], dtype=np.int64) + 1  # 0 for a row with none
    if not labels.any():
        values = [value for value in map(_magnitude, split) if value is not None]
        if not values:
            return False
        labels = np.searchsorted(np.quantile(values, np.linspace(0, 1, 11)), values)
    stretches = np.arange(len(labels)) // max(2, min(STRETCH, len(labels) // 10))
    pairs = _equal_pairs(stretches)
    alike = _equal_pairs(stretches * (labels.max() + 1) + labels)
    by_chance = pairs * _equal_pairs(labels) / max(1, _equal_pairs(np.zeros_like(labels)))
    # With few labels it shows as fewer unlike pairs. With many, nearly all are unlike anyway.
    fewer_unlike = pairs - alike <= 0.9 * (pairs - by_chance)
    return bool(fewer_unlike or alike > 1.25 * by_chance + 4 * by_chance**0.5)


def _magnitude(row: Row) -> float | None:
    for name, value in row.values.items():
        if value is not None and (magnitude := row.fields[name].magnitude(value)) is not None:
            return magnitude
    return None


def _equal_pairs(values: NDArray[Any]) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())
