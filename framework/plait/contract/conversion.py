"""The optional hook through which an encoder reads and writes Hugging Face checkpoints."""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any

from plait.contract.encoder_spec import Direction, EncoderSpec

KeyTable = dict[str, str | tuple[str, ...]]
"""Our module or parameter names, and theirs. `{}` stands for a layer's number.

A tuple lists tensors of theirs that we keep as one, joined along the first dimension.
"""


class HeadKind(StrEnum):
    """What a head reads, and what it scores."""

    VOCABULARY = "vocabulary"  # head(encoder, sequence_output): every token, at each position
    SEQUENCE = "sequence"  # head(pooled_output): each label, or a number, for a row
    TOKEN = "token"  # head(sequence_output): each label, at each position
    SPAN = "span"  # head(sequence_output): a start and an end, at each position


class Conversion(ABC):
    model_type: str  # as in config.json
    prefix: str  # under which a model with a head keeps its encoder
    encoder_keys: KeyTable
    heads: dict[HeadKind, tuple[str, KeyTable]]  # their class name, and the head's keys
    optional: tuple[str, ...] = ()  # our modules that a checkpoint may lack, as name prefixes
    input_names: tuple[str, ...] = ("input_ids", "attention_mask")

    @abstractmethod
    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        """The encoder's options and direction. Raises `PlaitError` on what it cannot honour."""

    def read_head(self, theirs: dict[str, Any], keys: set[str]) -> HeadKind | None:
        """The kind of head that is among these tensor names, if any."""
        return None

    @abstractmethod
    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        """Their config. Raises `PlaitError` if they have no identical architecture."""
