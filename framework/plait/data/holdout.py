"""Choosing validation rows when the user names none."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.contract.rows import Target
from plait.data.split import Split

# More than this makes validation slower without making its score much surer.
MOST_ROWS, MOST_CHARACTERS = 5_000, 1_000_000


def hold_out(split: Split, share: float, seed: int, target: Target) -> dict[str, Split]:
    """The two sides, or nothing if the rows are too few. Copies of a text stay together."""
    index = split.index
    share = min(share, MOST_ROWS / len(index), MOST_CHARACTERS / max(split.characters, 1))
    generator = np.random.default_rng(seed)
    choose = _passages if target is Target.NONE else _stratified
    held = np.isin(index["key"], choose(index, share, generator))
    if target is Target.LABEL:  # copies may differ in label, and training must see every label
        lost = np.setdiff1d(index["label"][held], index["label"][~held])
        held &= ~np.isin(index["key"], index["key"][np.isin(index["label"], lost)])
    if held.all() or not held.any():
        return {}
    validation = replace(split, keep=held, name="held out from training")
    return {"train": replace(split, keep=~held), "validation": validation}


def _passages(index: NDArray[Any], share: float, generator: np.random.Generator) -> NDArray[Any]:
    """Short runs of neighbouring rows, so that validation has running text too."""
    wanted = max(1, round(share * len(index)))
    run = min(16, max(1, wanted // 20))
    starts = generator.choice(len(index) // run, wanted // run, replace=False) * run
    return np.asarray(index["key"][(starts[:, None] + np.arange(run)).ravel()])


def _stratified(index: NDArray[Any], share: float, generator: np.random.Generator) -> NDArray[Any]:
    """The same share of each label's texts: at least one, but never its only one."""
    keys, first = np.unique(index["key"], return_index=True)
    order = generator.permutation(len(keys))
    order = order[np.argsort(index["label"][first][order], kind="stable")]
    _, starts, sizes = np.unique(
        index["label"][first][order], return_index=True, return_counts=True
    )
    quotas = np.minimum(np.maximum(1, np.round(share * sizes)), sizes - 1)
    rank = np.arange(len(order)) - np.repeat(starts, sizes)
    return np.asarray(keys[order[rank < np.repeat(quotas, sizes)]])
