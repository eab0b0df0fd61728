"""The parts of report.html that show where a search goes wrong."""

from collections.abc import Sequence

import torch
from torch import Tensor

from plait import Row, Table

from ._collection import DEPTH, Collection, Listed, hits_of
from ._ranking import reciprocal_rank
from ._review import MOST_ERRORS, text_of

MISSES = "Queries that fare worst"
MISSES_NOTE = "Where the first result answers the query too, the data lacks a label."
MISSES_COLUMNS = ("query", "rank", "right answer", "first result")


def worst_queries(collection: Collection, results: Sequence[Sequence[Listed]]) -> Table:
    texts = {each.key: each.text for each in collection.documents}
    misses = []
    for query, own in zip(collection.queries, results, strict=True):
        reciprocal = reciprocal_rank(hits_of(query, own))
        if reciprocal < 1:
            rank = round(1 / reciprocal) if reciprocal else 0
            others = (key for key in query.relevant if key != query.entry.key)
            answer = own[rank - 1].text if rank else texts[next(others)]
            line = query.entry.text, str(rank or f">{DEPTH}"), answer, own[0].text
            misses.append((reciprocal, query.entry.key, line))
    lines = [line for *_, line in sorted(misses)[:MOST_ERRORS]]
    return Table(MISSES, missed(len(misses), len(results)), MISSES_COLUMNS, lines)


def missed(misses: int, queries: int) -> str:
    return f"For {misses:,} of {queries:,} queries the first result is wrong. {MISSES_NOTE}"


def worst_pairs(rows: Sequence[Row], similarities: Tensor, scores: Tensor) -> Table:
    """Those whose place by similarity is furthest from the places of their score."""
    places, ordered = similarities.argsort().argsort(), scores.sort().values
    too_low = torch.searchsorted(ordered, scores) - places
    too_high = places + 1 - torch.searchsorted(ordered, scores, right=True)
    distances = torch.maximum(too_low, too_high)
    worst = [n for n in distances.argsort(descending=True)[:MOST_ERRORS] if distances[n] > 0]
    lines = [(text_of(rows[n]), scores[n].item(), similarities[n].item()) for n in worst]
    note = "Only the order of the similarities is learned, and not the scale of the scores."
    return Table("Pairs most out of order", note, ("texts", "score", "similarity"), lines)
