"""Ranking documents, by vectors or by words, and how good a ranking is."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..pipelines._segmenting import HAN

QUERY_BLOCK, DOCUMENT_BLOCK = 512, 8192  # whose similarities are held at once
_RUN = re.compile(rf"([{HAN}]+)|[^\W{HAN}]+")


def discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def reciprocal_rank(gains: Iterable[float]) -> float:
    return next((1 / rank for rank, gain in enumerate(gains, 1) if gain > 0), 0.0)


def nearest(
    queries: Tensor, documents: Tensor, count: int, ceilings: Tensor | None = None
) -> Tensor:
    """(queries, at most `count`): the documents with the largest products, best first.

    Those at or above a query's ceiling are passed over, and -1 stands where too few are left.
    """
    found = []
    for first in range(0, len(queries), QUERY_BLOCK):
        block = queries[first : first + QUERY_BLOCK]
        best, places = block[:, :0], torch.zeros(len(block), 0, dtype=torch.long)
        for start in range(0, len(documents), DOCUMENT_BLOCK):
            products = block @ documents[start : start + DOCUMENT_BLOCK].T
            if ceilings is not None:
                too_high = products >= ceilings[first : first + QUERY_BLOCK, None]
                products.masked_fill_(too_high, -torch.inf)
            own, where = products.topk(min(count, products.shape[1]))
            best, places = torch.cat([best, own], 1), torch.cat([places, where + start], 1)
            best, kept = best.topk(min(count, best.shape[1]))
            places = places.gather(1, kept)
        found.append(places.masked_fill(best == -torch.inf, -1))
    return torch.cat(found)


def terms_of(text: str) -> list[str]:
    """Words in lower case. Of Chinese, each character and each two together."""
    terms: list[str] = []
    for found in _RUN.finditer(text.lower()):
        run = found[0]
        terms += [*run, *map("".join, itertools.pairwise(run))] if found[1] else [run]
    return terms


class Bm25:
    """Lucene's formula, with k1 = 1.5 and b = 0.75, no stemming and no stop words."""

    def __init__(self, documents: Sequence[str]) -> None:
        import bm25s  # slow to import

        self.numbers: dict[str, int] = {"": 0}  # which stands in a document that has no word
        numbered = [
            [self.numbers.setdefault(term, len(self.numbers)) for term in terms_of(each) or [""]]
            for each in documents
        ]
        self.index = bm25s.BM25()
        self.index.index((numbered, self.numbers), create_empty_token=False, show_progress=False)

    def scores(self, query: str) -> Tensor:
        """(documents,)"""
        known = [self.numbers[term] for term in terms_of(query) if term in self.numbers]
        return torch.from_numpy(self.index.get_scores_from_ids(known))
