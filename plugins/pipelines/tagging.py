"""From raw text to words, and from their logits to tags and entities."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import Network, Pipeline, Row, TaskSpec, pipelines

from ._cutting import HABITS, Span, cut, sentence_starts
from ._probabilities import softmax
from ._spans import Sentence, TagsOrSpans
from ._tag_sequences import PREFIXED, as_inner, best_tags, entities, marginals, possible_moves
from ._windows import Pieces, blended, composed_pieces, passages, read_in_windows

MOVE_GAIN = 10  # the moves start from nothing, so they have to learn faster than the encoder
SHORTEST_WINDOW = 16  # tokens
UNKNOWN_WINDOW = 256  # for a published model: most have seen few rows of their full length


def read_tags(labels: Sequence[str]) -> tuple[list[str], bool]:
    """The tags as `entities` reads them, and whether they mark entities."""
    outside = [tag for tag in labels if not PREFIXED.fullmatch(tag)]
    typed = any(tag.startswith(("B-", "B_", "I-", "I_")) for tag in labels)
    # In a set of parts of speech, which has tags for punctuation, O is a tag like the others.
    are_names = all(re.search(r"\w", tag) for tag in labels)
    is_plain = not typed and "O" in outside and len(outside) > 1 and are_names
    prefixed = [as_inner(tag) if is_plain else tag for tag in labels]
    return prefixed, typed or is_plain or outside in ([], ["O"])


@pipelines.register("token_classification")
class TagPipeline(Pipeline):
    fields = {"text": Sentence(), "label": TagsOrSpans()}
    head_values = ("rules", "habits", "lengths", "transitions")

    @dataclass
    class Options:
        pretokenized: bool = field(default=False, metadata={"help": "true cuts only at spaces"})

    def __init__(
        self, config: Mapping[str, Any], spec: TaskSpec, head: Mapping[str, NDArray[Any]]
    ) -> None:
        super().__init__(config, spec, head)
        self.prefixed, self.has_entities = read_tags(spec.labels)
        self.habits = {
            name for name, flag in zip(HABITS, head["habits"], strict=True) if flag > 0.5
        }
        self.usual, self.longest = map(round, head["lengths"].tolist())  # of training's examples
        self.is_crf = "transitions" in head
        self.moves = None  # the score of each tag after each other: -inf where that cannot be
        if self.is_crf or head["rules"].any():
            possible = possible_moves(self.prefixed, *map(bool, head["rules"].round()))
            learned = head.get("transitions", np.zeros(1)).astype(np.float64)
            self.moves = np.where(possible, MOVE_GAIN * learned, -np.inf)

    def decode(self, scores: NDArray[np.float64]) -> list[int]:
        """For one whole sentence, the best of the sequences of tags that are possible."""
        path: list[int] = scores.argmax(1).tolist()
        if self.moves is None:
            return path
        is_possible = np.isfinite(self.moves[[-1, *path], [*path, -1]]).all()
        return path if is_possible and not self.is_crf else best_tags(scores, self.moves)

    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        texts = [row.texts[0] for row in rows]
        spans = [_spans(row.text, self.habits, options.pretokenized) for row in rows]
        answers = []
        for row, text, words, scores in zip(
            rows, texts, spans, self._logits(texts, spans, network), strict=True
        ):
            numbers = self.decode(scores)
            if self.is_crf and self.moves is not None:
                shares = marginals(scores, self.moves)
            else:
                shares = softmax(scores)
            chances = shares[range(len(numbers)), numbers].tolist()
            answer: dict[str, Any] = {"entities": self._entities(text, words, numbers, chances)}
            if options.pretokenized or not isinstance(row.text, str):
                answer["tags"] = [self.spec.labels[number] for number in numbers]
            answers.append(answer)
        return answers

    def _logits(
        self, texts: list[str], spans: list[list[Span]], network: Network
    ) -> list[NDArray[np.float64]]:
        """(words, tags) for each text. One that is longer than training's is read by sentences."""
        sentences = [[text[a:b] for a, b in own] for text, own in zip(texts, spans, strict=True)]
        parts: list[Pieces] = []
        for text, words, pieces in zip(
            texts, spans, composed_pieces(self.tokenizer, sentences), strict=True
        ):
            is_long = self.usual and 0 < self.longest < sum(map(len, pieces))
            parts += (
                passages(pieces, sentence_starts(text, words), self.usual) if is_long else [pieces]
            )
        rooms = [self._room_for(sum(map(len, each))) for each in parts]
        found = read_in_windows(self.tokenizer, parts, rooms, network)
        every = np.concatenate([blended(each, len(self.prefixed)) for each in found])
        return np.split(every, np.cumsum(list(map(len, spans)))[:-1])

    def _room_for(self, tokens: int) -> int:
        """A passage longer than any of training's is read in windows of their usual length."""
        room = self.spec.max_length - 2
        is_whole = tokens <= min(self.longest or room, room)
        return room if is_whole else min(max(self.usual or UNKNOWN_WINDOW, SHORTEST_WINDOW), room)

    def _entities(
        self, text: str, words: list[Span], numbers: list[int], chances: list[float]
    ) -> list[dict[str, Any]]:
        """Where tags mark no entities, as parts of speech do not, each word stands as one."""
        tags = [self.prefixed[number] for number in numbers]
        found = entities(tags) if self.has_entities else [(tag, n, n) for n, tag in enumerate(tags)]
        located = []
        for label, first, last in found:
            start, end = words[first][0], words[last][1]
            place = {"start": start, "end": end, "text": text[start:end]}
            located.append({"label": label, **place, "score": fmean(chances[first : last + 1])})
        return located


def _spans(text: str | list[str], habits: set[str], pretokenized: bool) -> list[Span]:
    if isinstance(text, str):
        return (
            [word.span() for word in re.finditer(r"\S+", text)]
            if pretokenized
            else cut(text, habits)
        )
    spans, start = [], 0
    for word in text:  # as a string, it is the words with a space between
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans
