"""Teaching a masked model to compare two texts, which filling in masks does not.

Now and then a text is cut in two, and some tokens of one part are copied into the other. Each
token then has to say whether the other part has it too.
"""

import numpy as np
from numpy.typing import NDArray

from plait import Tokenizer

Ids = NDArray[np.int64]
LEAST_TOKENS = 9  # of a text that is worth cutting, its marks included


def make_pairs(
    ids: Ids,
    segments: Ids,
    lengths: list[int],
    share: float,
    tokenizer: Tokenizer,
    generator: np.random.Generator,
) -> list[tuple[slice, slice]]:
    """Turn that share of a row's texts into pairs of the same length, in place.

    Returns where the two parts of each stand.
    """
    pairs, stop = [], 0
    for length, chance in zip(lengths, generator.random(len(lengths)), strict=True):
        start, stop = stop, stop + length
        if chance >= share or length < LEAST_TOKENS:
            continue
        text, room = ids[start + 1 : stop - 1].copy(), length - tokenizer.pair_marks
        cut = round(room * generator.uniform(0.35, 0.65))
        first, second = text[:cut], text[cut - room :]
        source, target = (first, second) if generator.random() < 0.5 else (second, first)
        count = generator.integers(min(len(first), len(second)) + 1)
        taken, replaced = (np.sort(generator.permutation(len(n))[:count]) for n in (source, target))
        target[replaced] = source[taken]
        framed = tokenizer.frame(first.tolist(), second.tolist())
        ids[start:stop], segments[start:stop] = framed["ids"], framed["segments"]
        pairs.append((slice(start + 1, start + 1 + cut), slice(stop - 1 - len(second), stop - 1)))
    return pairs


def matches(ids: Ids, pairs: list[tuple[slice, slice]], tokenizer: Tokenizer) -> tuple[Ids, Ids]:
    """The columns of the pairs' ordinary tokens as they are shown, and whether each has a twin."""
    found = np.full(len(ids), -1)
    for first, second in pairs:
        equal = ids[first, None] == ids[second]
        found[first], found[second] = equal.any(1), equal.any(0)
    columns = np.flatnonzero((found >= 0) & ~tokenizer.is_special[ids])
    return columns, found[columns]
