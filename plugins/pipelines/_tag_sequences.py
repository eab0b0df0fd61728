"""Whole sequences of tags: their entities, which are possible, and a linear-chain CRF over them.

A matrix of moves is (tags + 1, tags + 1), from a tag to the next. Its last row and column stand
for the sentence's start and end.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ._probabilities import softmax

PREFIXED = re.compile(r"([BIMESLU])(?:[-_](.+))?")
RULE_SHARE = 0.9  # of a corpus's entities, which must keep a rule for the rest to be slips


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each entity's type, first word and last word, from BIO, BIOES, BMES or BILOU tags.

    As in conlleval, an inner tag with no beginning begins an entity.
    """
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for place, tag in enumerate(tags):
        parts = PREFIXED.fullmatch(tag)
        if parts is None:
            open_kind = None
            continue
        kind = parts[2] or "entity"
        if parts[1] in "IMEL" and kind == open_kind:
            found[-1] = kind, found[-1][1], place
        else:
            found.append((kind, place, place))
        open_kind = None if parts[1] in "ESLU" else kind
    return found


def as_inner(tag: str) -> str:
    """A plain tag such as PER, in a form by which a run of it is one entity."""
    return tag if tag == "O" else f"I-{tag}"


def rules_kept(sentences: Iterable[Sequence[str]]) -> tuple[bool, bool]:
    """Whether entities open with a tag like B, and whether they close with one like E.

    The tags' names do not tell: in IOB1, which has B too, most entities open with I.
    """
    found = opened = closed = 0
    for tags in sentences:
        for _, first, last in entities(tags):
            found += 1
            opened += tags[first][0] in "BSU"
            closed += tags[last][0] in "ELSU"
    return opened > RULE_SHARE * found, closed > RULE_SHARE * found


def possible_moves(labels: Sequence[str], opens: bool, closes: bool) -> NDArray[np.bool_]:
    parts = [PREFIXED.fullmatch(tag) for tag in (*labels, "")]
    prefixes = np.array([each[1] if each else "O" for each in parts])
    kinds = np.array([each[2] or "" if each else "" for each in parts])
    is_open, goes_on = np.isin(prefixes, list("BIM")), np.isin(prefixes, list("IMEL"))
    continues = is_open[:, None] & goes_on & (kinds[:, None] == kinds)
    possible: NDArray[np.bool_] = np.ones_like(continues)
    # A type that lacks the tag to keep a rule with is not held to it.
    if opens:
        needs_opening = goes_on & np.isin(kinds, kinds[prefixes == "B"])
        possible &= continues | ~needs_opening
    if closes:
        needs_closing = is_open & np.isin(kinds, kinds[np.isin(prefixes, list("EL"))])
        possible &= continues | ~needs_closing[:, None]
    return possible


def best_tags(scores: NDArray[np.float64], moves: NDArray[np.float64]) -> list[int]:
    """Viterbi's algorithm: (words, tags) and the moves' scores -> the best sequence."""
    if not len(scores):
        return []
    totals, origins = moves[-1, :-1] + scores[0], []
    for word in scores[1:]:
        ways = totals[:, None] + moves[:-1, :-1]  # (from, to)
        origins.append(ways.argmax(0))
        totals = ways.max(0) + word
    path = [int((totals + moves[:-1, -1]).argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]


def marginals(scores: NDArray[np.float64], moves: NDArray[np.float64]) -> NDArray[np.float64]:
    """(words, tags) and the moves' scores -> each tag's probability at each word, in a CRF."""
    if not len(scores):
        return scores
    inner, before, after = moves[:-1, :-1], [moves[-1, :-1] + scores[0]], [moves[:-1, -1]]
    for word, mirrored in zip(scores[1:], scores[:0:-1], strict=True):
        before.append(np.logaddexp.reduce(before[-1][:, None] + inner, 0) + word)
        after.append(np.logaddexp.reduce(inner + mirrored + after[-1], 1))
    return softmax(np.stack(before) + np.stack(after[::-1]))
