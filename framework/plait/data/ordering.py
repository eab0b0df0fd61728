"""Whether rows are sorted by their target, which a stream's small shuffle cannot undo."""

import numpy as np

from plait.contract.rows import Target
from plait.data.split import Split

FEWEST_CHANGES = 0.75  # of those in a shuffled file


def is_sorted_by_target(split: Split, target: Target) -> bool:
    """True if neighbours differ in label much less often than chance would have it, or never."""
    if target is Target.LABEL:
        labels = np.asarray(split.index["label"])
    elif target is Target.NUMBER:
        values = np.array([float(row.label or "") for row in split])
        labels = np.searchsorted(np.quantile(values, np.linspace(0, 1, 11)), values)
    else:
        return False
    counts = np.unique(labels, return_counts=True)[1]
    by_chance = len(labels) - (counts**2).sum() / len(labels)
    return bool(np.count_nonzero(np.diff(labels)) <= FEWEST_CHANGES * by_chance)
