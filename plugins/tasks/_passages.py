"""Cutting texts into MLM rows: alone, packed together, or as pairs for next-sentence prediction.

A passage is a (2, tokens) array: the ids, and under each a 1 where a new word starts.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from plait import Row, Tokenizer

from ..pipelines._segmenting import sentences, word_numbers

Passage = NDArray[np.int64]
NOTHING: Passage = np.zeros((2, 0), dtype=np.int64)


def encode(tokenizer: Tokenizer, texts: Sequence[str], whole_words: bool) -> list[Passage]:
    if not whole_words:
        return [np.array([ids, [1] * len(ids)], dtype=np.int64) for ids in tokenizer.encode(texts)]
    return [
        np.array([ids, np.diff(word_numbers(text, offsets), prepend=-1) > 0], dtype=np.int64)
        for text, (ids, offsets) in zip(texts, tokenizer.encode_with_offsets(texts), strict=True)
    ]


def windows(passage: Passage, room: int) -> list[Passage]:
    return [passage[:, start : start + room] for start in range(0, passage.shape[1], room)]


def packed(passages: Iterable[Passage], end_id: int) -> Passage:
    separator = np.array([[end_id], [1]])
    parts = [part for passage in passages if passage.size for part in (separator, passage)]
    return np.hstack([NOTHING, *parts[1:]])


def sentence_pairs(
    tokenizer: Tokenizer, rows: Sequence[Row], room: int, whole_words: bool
) -> Iterator[tuple[Passage, Passage, Passage]]:
    """A first part, the part that really follows it, and a part from somewhere else.

    A document is a run of lines with no empty line between them, or one row of a table. A lone
    sentence has nothing to follow it, and comes with two empty parts.
    """
    texts, documents, document = [], [], 0
    for place, row in enumerate(rows):
        document += not (row.follows and place and rows[place - 1].number == row.number - 1)
        parts = [sentence for text in row.texts for sentence in sentences(text)]
        texts += parts
        documents += [document] * len(parts)

    runs: list[tuple[int, list[Passage]]] = []  # as many of a document's sentences as fit a row
    used = 0
    for document, sentence in zip(documents, encode(tokenizer, texts, whole_words), strict=True):
        for part in windows(sentence, room):
            if not runs or runs[-1][0] != document or used + part.shape[1] > room:
                runs.append((document, []))
                used = 0
            runs[-1][1].append(part)
            used += part.shape[1]

    generator = np.random.default_rng(0)
    cuts = [int(generator.integers(1, max(2, len(run)))) for _, run in runs]
    seconds = [np.hstack([NOTHING, *run[cut:]]) for (_, run), cut in zip(runs, cuts, strict=True)]
    paired = [place for place, second in enumerate(seconds) if second.size]
    for place, ((document, run), cut, second) in enumerate(zip(runs, cuts, seconds, strict=True)):
        first = np.hstack(run[:cut])
        drawn = generator.integers(len(paired), size=20).tolist() if second.size else []
        others = [paired[number] for number in drawn if paired[number] != place]
        if not others:
            yield np.hstack(run), NOTHING, NOTHING
            continue
        # Prefer another document, and a like length: a cut or ill-fitting part gives itself away.
        space = room - first.shape[1]
        _, _, _, other = min(
            (runs[each][0] == document, size > space, abs(size - second.shape[1]), each)
            for each in others
            for size in [seconds[each].shape[1]]
        )
        yield first, second, seconds[other][:, :space]
