"""Choosing validation rows when the user names none.

Copies of a text stay on one side, so texts are what is drawn, and rows are what is counted. Under a
task's `group_by`, rows that share that field count as copies.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.console import say
from plait.data import version_1
from plait.data.row_hashes import group_key
from plait.data.split import Split
from plait.sources.reading import Reading

# More than this makes validation slower without making its score much surer.
MOST_ROWS, MOST_CHARACTERS = 5_000, 1_000_000
MOST_WEIGHT = 0.05  # one text's part in the score, unless the usual text's is as large


def hold_out(
    split: Split, share: float, seed: int, reading: Reading, data_version: int
) -> dict[str, Split]:
    """The two sides, or nothing if the rows are too few."""
    index = _with_joined_groups(split, reading) if reading.also_group_by else split.index
    share = min(share, MOST_ROWS / len(index), MOST_CHARACTERS / max(split.characters, 1))
    choose = version_1.held_out_keys if data_version == 1 else _held_out_keys
    held = np.isin(index["key"], choose(index, share, reading, np.random.default_rng(seed)))
    # Copies may differ in label, and training must see every label.
    if any(each.stratifies for each in reading.fields.values()):
        occurrences = split.occurrences
        pieces, labels = occurrences["piece"], occurrences["label"]
        lost = np.setdiff1d(labels[held[pieces]], labels[~held[pieces]])
        held &= ~np.isin(index["key"], index["key"][pieces[np.isin(labels, lost)]])
    if held.all() or not held.any():
        return {}
    validation = replace(split, keep=held, name="held out from training")
    return {"train": replace(split, keep=~held), "validation": validation}


def _with_joined_groups(split: Split, reading: Reading) -> NDArray[Any]:
    """The index, with one key for all the groups that the rows' second field links."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    index = np.array(split.index)
    keys = np.fromiter((group_key(row, reading.also_group_by) for row in split), np.uint64)
    _, firsts = np.unique(index["key"], return_inverse=True)
    _, seconds = np.unique(keys, return_inverse=True)
    size = len(index)
    links = coo_array((np.ones(size, bool), (firsts, size + seconds)), (2 * size, 2 * size))
    joined = csgraph.connected_components(links, directed=False)[1][firsts]
    if np.bincount(joined).max() > max(size / 2, np.bincount(firsts).max()):
        say(
            f"Most rows are linked by their {reading.group_by} or their {reading.also_group_by}, "
            f"so a held-out {reading.also_group_by} may be trained on too, which flatters the "
            "scores. Name rows of their own with data.validation."
        )
    else:
        index["key"] = joined
    return index


def _held_out_keys(
    index: NDArray[Any], share: float, reading: Reading, generator: np.random.Generator
) -> NDArray[Any]:
    _, first, copies = np.unique(index["key"], return_index=True, return_counts=True)
    light = _is_light(copies, 0.5, share)
    if reading.per_word or not reading.targets:  # the score counts tokens or words
        light &= _is_light(copies * index["size"][first], 0.9, share)
    first, copies = first[light], copies[light]

    if not reading.targets:
        queue, rows = _in_passages(first, share, generator), len(index)
    else:
        queue, rows = _stratified(index["label"], first, copies, share, generator)
    # Take texts from the front for as long as that brings the rows nearer to their share.
    midpoints = np.cumsum(copies[queue]) - copies[queue] / 2
    taken = queue[: max(1, np.searchsorted(midpoints, share * rows))]
    return np.asarray(index["key"][first[taken]])


def _is_light(weights: NDArray[Any], quantile: float, share: float) -> NDArray[np.bool_]:
    """Which texts would not dominate the score, or are near enough to the usual weight."""
    usual = np.quantile(weights, quantile, method="lower")
    return np.asarray(weights <= max(2 * usual, MOST_WEIGHT * share * weights.sum()))


def _spare(texts: Any, share: float) -> Any:
    """How many of some texts may be held out, to make up for others that may not. Never all."""
    return np.minimum(np.ceil(texts * 2 * share), np.floor(texts * (1 + share) / 2)).astype(int)


def _in_passages(
    first: NDArray[Any], share: float, generator: np.random.Generator
) -> NDArray[np.intp]:
    """A random order of short runs of neighbours, so that validation has running text too."""
    run = min(16, max(1, round(share * len(first)) // 20))
    starts = generator.permutation(len(first) // run) * run
    places = (starts[:, None] + np.arange(run)).ravel()
    return np.asarray(np.argsort(first)[places[: _spare(len(first), share)]])


def _stratified(
    labels: NDArray[Any],
    first: NDArray[Any],
    copies: NDArray[Any],
    share: float,
    generator: np.random.Generator,
) -> tuple[NDArray[np.intp], int]:
    """A random order of which any start has the same share of each label's rows.

    Also returns the rows of the labels in it: a label with one text has none to give.
    """
    labels = labels + 1  # targets that are not classes have -1, and make one stratum
    label_rows = np.bincount(labels)
    order = generator.permutation(len(first))
    order = order[np.argsort(labels[first[order]], kind="stable")]
    labels, copies = labels[first[order]], copies[order]
    _, starts, sizes = np.unique(labels, return_index=True, return_counts=True)

    rows_before = np.cumsum(copies) - copies
    rows_before -= np.repeat(rows_before[starts], sizes)  # within the label
    # Rounding each label up, or each to the nearest row, would favour rare or common labels.
    rounding = np.repeat(generator.random(len(sizes)), sizes)
    turn = (rows_before + rounding * copies) / label_rows[labels]
    spare = np.arange(len(order)) < np.repeat(starts + _spare(sizes, share), sizes)
    rows = int(label_rows[np.unique(labels[spare])].sum())
    return order[spare][np.argsort(turn[spare], kind="stable")], rows
