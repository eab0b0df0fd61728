"""A tagger's head, which also keeps what prediction needs to know of training."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import Encoder

from ._cutting import HABITS, USUAL
from ._tag_sequences import best_tags, possible_moves
from ._tuned_head import TunedHead

MOVE_GAIN = 10  # the moves start from nothing, so they have to learn faster than the encoder
SHORTEST_WINDOW = 16  # tokens
UNKNOWN_WINDOW = 256  # for a published model: most have seen few rows of their full length


def flags_of(habits: frozenset[str]) -> Tensor:
    return torch.tensor([float(name in habits) for name in HABITS])


def unknown_training() -> dict[str, Tensor]:
    """With these, a head tags each word alone, and cuts words as BERT does."""
    return {"rules": torch.zeros(2), "habits": flags_of(USUAL), "lengths": torch.zeros(2)}


class TagHead(TunedHead):
    rules: Tensor  # whether training's entities open with B, and close with E; both 0 if not known
    habits: Tensor  # a flag for each of the ways in which training's text was cut into words
    lengths: Tensor  # the tokens in training's median and longest example; both 0 if not known

    def __init__(self, encoder: Encoder, tags: int, crf: bool) -> None:
        super().__init__(encoder, "token_classification", tags)
        for name, values in unknown_training().items():
            self.register_buffer(name, values)
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1)) if crf else None

    def cutting_habits(self) -> set[str]:
        return {name for name, flag in zip(HABITS, self.habits.tolist(), strict=True) if flag > 0.5}

    def passage_for(self, tokens: int) -> int | None:
        """The length by which to group a text's sentences, if it is longer than training's."""
        usual, longest = map(round, self.lengths.tolist())
        return usual if 0 < longest < tokens else None

    def window_for(self, tokens: int, room: int) -> int:
        """A passage longer than any of training's is read in windows of their usual length."""
        usual, longest = map(round, self.lengths.tolist())
        is_whole = tokens <= min(longest or room, room)
        return room if is_whole else min(max(usual or UNKNOWN_WINDOW, SHORTEST_WINDOW), room)

    def moves(self, tags: Sequence[str]) -> NDArray[np.float64]:
        """The score of each tag after each other, which is -inf where that cannot be."""
        possible = possible_moves(tags, *map(bool, self.rules.round().tolist()))
        moves = np.where(possible, 0.0, -np.inf)
        if self.transitions is not None:
            moves += MOVE_GAIN * self.transitions.detach().cpu().double().numpy()
        return moves

    def decode(self, logits: Tensor, lengths: list[int], tags: Sequence[str]) -> list[list[int]]:
        """For each whole sentence, the best of the sequences of tags that are possible."""
        guesses = [each.tolist() for each in logits.argmax(1).split(lengths)]
        if self.transitions is None and not self.rules.any():
            return guesses
        moves = self.moves(tags)
        for number, scores in enumerate(logits.detach().cpu().double().split(lengths)):
            path = guesses[number]
            if self.transitions is not None or np.isinf(moves[[-1, *path], [*path, -1]]).any():
                guesses[number] = best_tags(scores.numpy(), moves)
        return guesses
