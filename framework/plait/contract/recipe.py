"""The settings that a task chooses where the user has not, and what it chooses them by."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from plait.contract.encoder import Encoder


class Defaults(NamedTuple):
    """What a run takes where the user says nothing."""

    max_length: int = 128  # if it `reads_windows`, the least: it grows with the data
    epochs: int = 3
    least_steps: int = 300  # more epochs are added to reach this,
    rate_factor: float = 1.0  # on the encoder's own learning rate
    most_epochs: int = 20  # but no more than these
    monitor: str | None = None  # if not the first of its metrics
    repools: bool = False  # a new head takes the encoder's `new_head_pooler`
    refits: bool = False  # the held-out rows are worth a second run that trains on them too
    dropout: float | None = None  # in place of a pretrained encoder's
    options: Mapping[str, Any] = {}  # for those of its own that are None


class Survey(NamedTuple):
    """The encoder, and the training data before any of it is held out."""

    encoder: type[Encoder]
    width: int  # its option `hidden_size`, or 0 if it has none
    pretrained: bool
    continues: bool  # the pretrained model does this task already
    frozen: bool  # the head alone is trained
    options: Mapping[str, Any]  # the task's, as the user gave them
    rows: int
    texts: int  # in each row
    longest: int  # row's characters
    label_counts: Mapping[str, int]  # of the first field that has labels
    fields: Collection[str]  # those that have a column
    held_out_fields: Collection[str]  # the same for validation
    batch_size: int
