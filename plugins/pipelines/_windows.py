"""Fitting a sentence's words into rows of limited length, without cutting any word in two."""

import bisect
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import Example, Network, Tokenizer

Pieces = list[list[int]]  # the token ids of each word


def pieces_of(tokenizer: Tokenizer, sentences: Sequence[Sequence[str]]) -> list[Pieces]:
    # Byte-level vocabularies know a word by its leading space. Others drop the space.
    spaced = [
        f" {word}" if place and tokenizer.joins_spaces else word
        for words in sentences
        for place, word in enumerate(words)
    ]
    encoded = iter(tokenizer.encode(spaced))
    # A word that yields no token still needs a position to be tagged at.
    return [[next(encoded) or [tokenizer.unknown_id] for _ in words] for words in sentences]


def composed_pieces(tokenizer: Tokenizer, sentences: list[list[str]]) -> list[Pieces]:
    """An accent that is a character of its own joins its letter, unless that makes it unknown."""
    written = pieces_of(tokenizer, sentences)
    composed = [[unicodedata.normalize("NFC", word) for word in words] for words in sentences]
    if composed == sentences:
        return written
    unknown = tokenizer.unknown_id
    return [
        [min(pair, key=lambda ids: ids.count(unknown)) for pair in zip(*both, strict=True)]
        for both in zip(pieces_of(tokenizer, composed), written, strict=True)
    ]


def windows(pieces: Pieces, room: int, overlap: int = 0) -> Iterator[slice]:
    """The words of each window. The next shares up to `overlap` tokens with it."""
    starts = [0, *itertools.accumulate(min(len(each), room) for each in pieces)]
    first = 0
    while first < len(pieces):
        stop = bisect.bisect_right(starts, starts[first] + room) - 1
        yield slice(first, stop)
        if stop == len(pieces):
            return
        # Far enough on for the next word to fit.
        earliest = max(starts[stop] - overlap, starts[stop + 1] - room)
        first = bisect.bisect_left(starts, earliest)


def passages(pieces: Pieces, starts: Sequence[int], length: int) -> list[Pieces]:
    """Whole sentences, which begin at these words, as many together as fit in `length` tokens."""
    found: list[Pieces] = []
    for first, stop in itertools.pairwise(sorted({0, *starts, len(pieces)})):
        sentence = pieces[first:stop]
        if found and sum(map(len, found[-1] + sentence)) <= length:
            found[-1] += sentence
        else:
            found.append(sentence)
    return found


def framed(tokenizer: Tokenizer, pieces: Pieces, room: int) -> Example:
    """A window's `ids`, and the `columns` at which its words start."""
    kept = [each[:room] for each in pieces]
    return {
        "ids": tokenizer.frame([token for each in kept for token in each])["ids"],
        "columns": list(itertools.accumulate(map(len, kept[:-1]), initial=1)),
    }


def read_in_windows(
    tokenizer: Tokenizer, sentences: Sequence[Pieces], rooms: Sequence[int], network: Network
) -> list[list[tuple[slice, NDArray[Any]]]]:
    """For each sentence, the words and the scores of windows that overlap by half."""
    every = [
        (number, words, framed(tokenizer, pieces[words], room))
        for number, (pieces, room) in enumerate(zip(sentences, rooms, strict=True))
        for words in windows(pieces, room, overlap=room // 2)
    ]
    found: list[list[tuple[slice, NDArray[Any]]]] = [[] for _ in sentences]
    for (number, words, _), scores in zip(every, network([n for *_, n in every]), strict=True):
        found[number].append((words, scores))
    return found


def blended(parts: Sequence[tuple[slice, NDArray[Any]]], tags: int) -> NDArray[np.float64]:
    """(words, tags) from each window's words and scores. A window counts most in its middle."""
    length = parts[-1][0].stop if parts else 0
    sums, weights = np.zeros((length, tags)), np.zeros((length, 1))
    for words, scores in parts:
        rising = np.arange(1, len(scores) + 1)[:, None]
        weight = np.minimum(rising, rising[::-1])
        sums[words] += weight * scores
        weights[words] += weight
    return sums / weights
