"""The losses of an embedding model, and the targets that a whole step gives them.

An example is its first text, with the rest as `others`. Each has its `ids` and a `key`.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plait import Example

Targets = dict[str, Tensor]


class Sequences:
    """A step's texts, each once."""

    def __init__(self) -> None:
        self.distinct: list[Example] = []
        self._places: dict[tuple[int, ...], int] = {}

    def place(self, text: Example) -> int:
        place = self._places.setdefault(tuple(text["ids"]), len(self.distinct))
        if place == len(self.distinct):
            self.distinct.append({"ids": text["ids"]})
        return place

    def places(self, texts: Sequence[Example]) -> Tensor:
        return torch.tensor(list(map(self.place, texts)), dtype=torch.long)

    def marks(self, text: Example) -> set[int]:
        """Its tokens, its text and any label, as numbers. Texts that share one belong together."""
        return {self.place(text), text["key"], text["label" if "label" in text else "key"]}


def _pairs_and_documents(
    examples: Sequence[Example],
) -> tuple[list[tuple[Example, Example]], list[Example]]:
    pairs: list[tuple[Example, Example]] = []
    documents: list[Example] = []
    labelled = defaultdict(list)
    for example in examples:
        labelled[example.get("label")].append(example)
    for example in examples:
        companions = example.get("companions", [])
        if example["kind"] == "labelled":
            # Evaluation has no companions, so the step's own texts stand in.
            partners = itertools.chain(companions, labelled[example["label"]])
            partner = next((n for n in partners if n["key"] != example["key"]), None)
            pairs += [(example, partner)] if partner else []
            documents += [example, partner] if partner else [example]
        elif example["kind"] == "pair":
            pairs.append((example, example["others"][0]))
            documents += [*example["others"], *(each["others"][0] for each in companions)]
        else:
            documents.append(example)
    return [pair for pair in pairs if pair[0]["key"] != pair[1]["key"]], documents


def contrast_targets(examples: Sequence[Example], sequences: Sequences) -> Targets:
    """Each query is to pick its positive among the step's documents.

    It is not shown those that are right too: copies of itself or of its positive, and whatever it
    is paired with in another row of the step or, by its `partners`, anywhere in training.
    """
    pairs, documents = _pairs_and_documents(examples)
    columns = {place: n for n, place in enumerate(dict.fromkeys(map(sequences.place, documents)))}
    marked: dict[int, set[int]] = defaultdict(set)  # the columns that have each mark
    for document in documents:
        for mark in sequences.marks(document):
            marked[mark].add(columns[sequences.place(document)])
    paired: dict[int, set[int]] = defaultdict(set)  # the marks that each mark is paired with
    for query, positive in pairs:
        one, other = sequences.marks(query), sequences.marks(positive)
        for own, others in ((one, other), (other, one)) if "label" not in query else ():
            for mark in own:
                paired[mark] |= others

    right = [columns[sequences.place(positive)] for _, positive in pairs]
    masked = np.zeros((len(pairs), len(columns)), bool)
    for row, (query, positive) in enumerate(pairs):
        own = sequences.marks(query)
        right_too = own.union(sequences.marks(positive), query.get("partners", ()))
        for mark in right_too.union(*(paired[each] for each in own)):
            masked[row, list(marked[mark])] = True
    masked[range(len(pairs)), right] = False
    return {
        "queries": sequences.places([query for query, _ in pairs]),
        "documents": torch.tensor(list(columns)),
        "right": torch.tensor(right, dtype=torch.long),
        "masked": torch.from_numpy(masked),
    }


def _sides(vectors: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    # The backward pass of `vectors[places]` adds up repeated places in any order.
    return vectors.index_select(0, targets["queries"]), vectors.index_select(
        0, targets["documents"]
    )


def contrast_loss(vectors: Tensor, targets: Targets, temperature: float) -> Tensor:
    queries, documents = _sides(vectors, targets)
    logits = (queries @ documents.T / temperature).masked_fill(targets["masked"], -torch.inf)
    return F.cross_entropy(logits, targets["right"], reduction="sum")


def scored_targets(examples: Sequence[Example], sequences: Sequences) -> Targets:
    ranks = np.unique([each["score"] for each in examples], return_inverse=True)[1]
    return {
        "queries": sequences.places(examples),
        "documents": sequences.places([each["others"][0] for each in examples]),
        "ranks": torch.from_numpy(ranks),
    }


def cosent_loss(vectors: Tensor, targets: Targets, temperature: float) -> Tensor:
    """CoSENT (Su, 2022): of two pairs, that with the higher score is to be the closer.

    It is one loss for the step, which counts once for each row.
    """
    queries, documents = _sides(vectors, targets)
    closeness = (queries * documents).sum(1) / temperature
    ranks = targets["ranks"]
    excess = (closeness[:, None] - closeness).masked_fill(ranks[:, None] >= ranks, -torch.inf)
    return F.pad(excess.flatten(), (1, 0)).logsumexp(0) * len(ranks)
