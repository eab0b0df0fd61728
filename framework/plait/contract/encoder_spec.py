"""What an encoder is told when it is built."""

from dataclasses import dataclass
from enum import StrEnum

PRETRAINED = "pretrained"  # not a plugin: it stands for whichever encoder a saved model names


class Direction(StrEnum):
    CAUSAL = "causal"  # a position sees itself and what came before
    BIDIRECTIONAL = "bidirectional"


@dataclass(frozen=True)
class EncoderSpec:
    """What the run has settled by the time an encoder is built."""

    vocab_size: int
    max_length: int
    direction: Direction
    pad_id: int = 0

    @property
    def causal(self) -> bool:
        return self.direction is Direction.CAUSAL
