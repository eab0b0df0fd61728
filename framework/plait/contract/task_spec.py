"""What a task, or its pipeline, is told when it is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.tokenizer import Tokenizer


@dataclass(frozen=True)
class TaskSpec:
    """What the run has settled by the time a task is built."""

    tokenizer: Tokenizer
    vocab_size: int  # rows of the embedding table, which a published model may have padded
    max_length: int
    labels: tuple[str, ...] = ()  # of the first field that has any
    other_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by field
    windows: bool = False  # a row that is too long is to be read whole, and not cut
    sentence_recipe: SentenceRecipe | None = None  # of the embedding model that it starts from
