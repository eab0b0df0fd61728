"""What the tasks share that hide some of a text's tokens: its rows, and the choice of tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import (
    Defaults,
    Direction,
    Encoder,
    Example,
    Row,
    Survey,
    Task,
    Tokens,
    require_positive,
    require_share,
)

from ..pipelines._segmenting import whole_sentences
from . import _passages as passages
from ._packing import filled_rows, joined
from ._word_vectors import start_from_counts

RATES = ("mask_probability", "final_mask_probability", "evaluation_mask_probability")
SHAPE_ROWS = ("pack", "attend_across", "sentences", "data.max_length")  # masks are drawn by row


@dataclass
class MaskingConfig:
    pack: bool = False
    # From a packed text to others. A run chooses; a model that was saved without it does.
    attend_across: bool | None = None
    sentences: bool = False  # each is a text of its own
    mask_probability: float = 0.15
    final_mask_probability: float | None = None  # that it moves to over the run
    evaluation_mask_probability: float = 0.15  # apart, so that runs can be compared
    whole_word: bool = False

    def __post_init__(self) -> None:
        require_positive("task.", self, *RATES)
        require_share("task.", self, *RATES)


class MaskingTask(Task):
    directions = (Direction.BIDIRECTIONAL,)
    scores_tokens = True

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        return cls.defaults(survey.pretrained)._replace(options={"attend_across": False})

    def initialise_encoder(self, encoder: Encoder, examples: Iterable[Example]) -> None:
        table = getattr(encoder, "embedding", None)
        if isinstance(table, nn.Embedding) and table.num_embeddings == self.spec.vocab_size:
            ids = np.concatenate([each["ids"] for each in examples])
            start_from_counts(table.weight, ids, self.tokenizer.is_special)

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        config, length = self.config, self.spec.max_length
        texts = [text for row in rows for text in row.texts]
        if config.sentences:
            texts = [sentence for text in texts for sentence in whole_sentences(text)]
        encoded = passages.encode(self.tokenizer, texts, config.whole_word)
        runs_on = config.pack and config.attend_across is not False
        if runs_on:
            encoded = [passages.packed(encoded, self.tokenizer.end_id)]
        examples = [
            self.framed(part) for each in encoded for part in passages.windows(each, length - 2)
        ]
        if runs_on or not config.pack:
            yield from examples
            return
        for packed in filled_rows(examples, length):
            yield joined(packed, ["ids", "starts"] if config.whole_word else ["ids"])

    def framed(
        self, first: passages.Passage, second: passages.Passage = passages.NOTHING
    ) -> Example:
        """`first` is the column at which the second text starts, if there is one."""
        ids = self.tokenizer.frame(first[0].tolist(), second[0].tolist() or None)["ids"]
        between = [1] * (self.tokenizer.pair_marks - 2)
        example = {"ids": ids, "first": 1 + first.shape[1] + len(between), "truncated": False}
        if self.config.whole_word:
            starts = [1, *first[1].tolist(), *between, *second[1].tolist(), 1]
            example["starts"] = starts[: len(ids)]
        return example

    def chosen(
        self,
        ids: NDArray[np.int64],
        starts: Any,
        generator: np.random.Generator,
        training: bool,
        progress: float,
    ) -> NDArray[np.int64]:
        """The columns to hide. `starts`, if given, has a 1 at each word's first token."""
        config, chance = self.config, generator.random(len(ids))
        if starts:  # a word's tokens share one draw
            chance = chance[np.cumsum(starts) - 1]
        chance[self.tokenizer.is_special[ids]] = np.inf
        if not training:  # at least one, so that even one short row has a score
            is_least = chance == min(chance.min(), 1)
            return np.flatnonzero((chance < config.evaluation_mask_probability) | is_least)
        first = config.mask_probability
        rate = first + progress * ((config.final_mask_probability or first) - first)
        return np.flatnonzero(chance < rate)


def positions_of(tokens: Tokens, examples: Sequence[Example], key: str) -> Tensor:
    """Of the columns that each example lists under `key`, in the Tokens that `apart` made."""
    starts = np.cumsum([0, *(len(each["ids"]) for each in examples)])
    places = [each[key] + start for each, start in zip(examples, starts, strict=False)]
    return tokens.real[torch.from_numpy(np.concatenate(places))]


def stacked(examples: Sequence[Example], key: str) -> Tensor:
    return torch.from_numpy(np.concatenate([each[key] for each in examples]))
