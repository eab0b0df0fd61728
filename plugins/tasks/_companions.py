"""What an embedding model's rows gain from the rest of the training data."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from plait import Example, Records

from ._collection import Collection, with_places
from ._ranking import nearest

PARTNERS = 8  # of a labelled text, from which each epoch draws one
ROUNDING = 1e-5  # so that a positive is above its own ceiling, however it is multiplied


class Partners:
    """Which texts the training data pairs with each other, by their keys."""

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        keys = ((n["key"], n["others"][0]["key"]) for n in examples if n["kind"] == "pair")
        pairs = np.fromiter(keys, np.dtype((np.int64, 2)))
        self.keys, self.others = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0).T.copy()

    def of(self, key: int) -> list[int]:
        start, stop = np.searchsorted(self.keys, [key, key + 1])
        return list(self.others[start:stop].tolist())


def same_label(examples: Iterable[Example]) -> Tensor:
    """For each text, some others of its label. A step alone would hold few, if labels are many."""
    listed = [(example["label"], example["key"]) for example in examples]
    groups: dict[int, dict[int, int]] = defaultdict(dict)  # where each of a label's texts stands
    for place, (label, key) in enumerate(listed):
        groups[label].setdefault(key, place)
    table, generator = np.full((len(listed), PARTNERS), -1), np.random.default_rng(0)
    for group in groups.values():
        ring = generator.permutation(list(group.values()))
        for step in range(1, min(PARTNERS + 1, len(ring))):
            table[ring, step - 1] = np.roll(ring, -step)
    return torch.from_numpy(table[[groups[label][key] for label, key in listed]]).int()


def hard_negatives(records: Records, count: int, margin: float) -> Tensor:
    """For each row, the other rows whose positives its query is nearest to.

    One that scores about as well as a true positive is likely to be right too, so it is skipped.
    The margin is a share of the positive's lead over the average document, since some models give
    every pair a high cosine.
    """
    collection = Collection(with_places(records), negatives=False)
    queries, documents = collection.vectors(records)
    places = {each.key: place for place, each in enumerate(collection.documents)}
    true = torch.stack(
        [
            (documents[[places[key] for key in query.relevant]] @ vector).min()
            for query, vector in zip(collection.queries, queries, strict=True)
        ]
    )
    lead = (true - queries @ documents.mean(0)).abs()
    found = nearest(queries, documents, count, ceilings=true - margin * lead - ROUNDING)
    rows = torch.tensor([*(each.row for each in collection.documents), -1])[found]
    rows = torch.cat([rows, torch.full_like(rows[:1], -1)])  # for a row with no query
    asked: dict[int | None, int] = {
        query.entry.key: place for place, query in enumerate(collection.queries)
    }
    return rows[[asked.get(key, -1) for key in collection.asked]].int()
