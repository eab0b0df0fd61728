"""Rows as a search: every query against all the documents, each of them once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from plait import Records, Row

from ..pipelines._search_fields import key_of
from ._ranking import Bm25, discounted, nearest, reciprocal_rank

DEPTH = 10  # of the results that are scored


class Item(NamedTuple):
    role: str
    text: str
    key: int


def items_of(row: Row) -> list[Item]:
    """A row's texts. Where they have ids, equal texts may be different documents."""
    ids = row.judgement if "document_id" in (row.judgement or {}) else None
    queries = [each for each in (row.query, row.text) if each is not None]
    documents = [each for each in (row.positive, row.text_pair) if each is not None]
    return [
        Item(role, text, key_of(text, ids[f"{role}_id"].encode().hex()) if ids else key_of(text))
        for role, texts in (("query", queries), ("document", documents + (row.negative or [])))
        for text in texts
    ]


def with_places(records: Records) -> Iterator[tuple[Row, list[int]]]:
    """Each row, and where the vectors of its items stand in the records."""
    numbered = records.only(row=records["row"], place=torch.arange(len(records["row"])))
    return ((row, own["place"].tolist()) for row, own in numbered.by_row())


class Listed(NamedTuple):
    key: int
    text: str
    place: int  # of its vector
    row: int  # the first that has it, counted from 0


class Query(NamedTuple):
    entry: Listed
    relevant: dict[int, float]  # each document's grade, by its key. It may list the query.

    @property
    def answers(self) -> int:
        return len(self.relevant) - (self.entry.key in self.relevant)


class Collection:
    """A labelled text is a query for the others of its label. No query finds a copy of itself."""

    def __init__(self, rows: Iterable[tuple[Row, Sequence[int]]], negatives: bool = True) -> None:
        documents: dict[int, Listed] = {}
        queries: dict[tuple[int, str | None], Query] = {}
        labelled: dict[str, dict[int, float]] = defaultdict(dict)
        self.asked: list[int | None] = []  # the key of each row's query
        for number, (row, places) in enumerate(rows):
            entries = [
                Listed(item.key, item.text, place, number)
                for item, place in zip(items_of(row), places, strict=True)
            ]
            query = None if row.query is None and row.text is None else entries[0]
            own = entries[1:] if row.query is not None else entries
            if not negatives:
                own = own[:1] if query else []
            for entry in own:
                documents.setdefault(entry.key, entry)
            if query:
                relevant = {} if row.label is None else labelled[row.label]
                _, known = queries.setdefault((query.key, row.label), Query(query, relevant))
                known[own[0].key] = float((row.judgement or {}).get("relevance", 1))
            self.asked.append(query.key if query else None)
        # In the order of their keys, so that a tie owes nothing to the order of the file.
        self.documents = sorted(documents.values())
        self.queries = [each for each in queries.values() if each.answers]

    def vectors(self, records: Records) -> tuple[Tensor, Tensor]:
        """Those of the queries, and of the documents."""
        vectors = records["vector"]
        asked = [each.entry.place for each in self.queries]
        return vectors[asked], vectors[[each.place for each in self.documents]]

    def by_vectors(self, records: Records, width: int | None = None) -> list[list[Listed]]:
        """Each query's results. Shortened vectors are compared by their cosine."""
        queries, documents = self.vectors(records)
        if width:
            queries, documents = (F.normalize(n[:, :width], dim=1) for n in (queries, documents))
        return self._results(
            nearest(queries, documents, DEPTH + 1).tolist() if self.queries else []
        )

    def by_words(self) -> list[list[Listed]]:
        index, depth = Bm25([each.text for each in self.documents]), DEPTH + 1
        scores = (index.scores(each.entry.text) for each in self.queries)
        return self._results([n.topk(min(depth, len(n))).indices.tolist() for n in scores])

    def _results(self, places: Sequence[Sequence[int]]) -> list[list[Listed]]:
        results = []
        for query, own in zip(self.queries, places, strict=True):
            found = (self.documents[place] for place in own)
            results.append([each for each in found if each.key != query.entry.key][:DEPTH])
        return results

    def scores(self, results: Sequence[Sequence[Listed]]) -> dict[str, Any]:
        """Any grade above 0 is relevant. Where the grades differ, `graded_ndcg` weighs them."""
        counts = {"queries": len(self.queries), "documents": len(self.documents)}
        if not self.queries or len(self.documents) < 2:
            return dict.fromkeys(("ndcg", "recall", "mrr")) | counts
        each = [_scores_of(*pair) for pair in zip(self.queries, results, strict=True)]
        means = {name: fmean(own[name] for own in each) for name in each[0]}
        grades = {id(query.relevant): query.relevant.values() for query in self.queries}
        if len({grade for own in grades.values() for grade in own}) > 1:
            means["graded_ndcg"] = fmean(map(_graded_ndcg, self.queries, results))
        return means | counts


def hits_of(query: Query, results: Sequence[Listed]) -> list[bool]:
    return [each.key in query.relevant for each in results]


def _scores_of(query: Query, results: Sequence[Listed]) -> dict[str, float]:
    hits = hits_of(query, results)
    return {
        "ndcg": discounted(hits) / discounted([1] * min(DEPTH, query.answers)),
        "recall": sum(hits) / query.answers,
        "mrr": reciprocal_rank(hits),
    }


def _graded_ndcg(query: Query, results: Sequence[Listed]) -> float:
    grades = [grade for key, grade in query.relevant.items() if key != query.entry.key]
    best = discounted(sorted(grades, reverse=True)[:DEPTH])
    return discounted(query.relevant.get(each.key, 0) for each in results) / best
