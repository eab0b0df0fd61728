"""The optional hook through which an encoder reads and writes Hugging Face checkpoints."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from plait.contract.encoder_spec import Direction, EncoderSpec
from plait.contract.head_kind import HeadKind
from plait.errors import PlaitError

KeyTable = dict[str, str | tuple[str, ...]]
"""Our module or parameter names, and theirs. `{}` stands for a layer's number.

A tuple lists tensors of theirs that we keep as one, joined along the first dimension.
"""


class Weights(NamedTuple):
    options: dict[str, Any]  # the encoder's
    tensors: dict[str, Tensor]  # by our names, under `encoder.` and `head.`


class Conversion(ABC):
    model_type: str  # as in config.json, or "*" for any that no other conversion has
    prefix: str  # under which a model with a head keeps its encoder
    encoder_keys: KeyTable
    heads: dict[HeadKind, tuple[str, KeyTable]]  # their class name, and the head's keys
    optional: tuple[str, ...] = ()  # our modules that a checkpoint may lack, as name prefixes
    unused: tuple[str, ...] = ()  # their encoder's modules that we do without, as name prefixes
    converts_tokenizer: bool = False  # its models always take theirs from `read_tokenizer`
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

    def to_theirs(self, ours: Weights, kind: HeadKind) -> Weights:
        """For a model that they have no architecture for: one that they have, with its logits."""
        return ours

    def from_theirs(self, theirs: Weights, options: dict[str, Any]) -> Weights:
        """Undo `to_theirs`, for a model that had these options before it."""
        return theirs

    # The rest is for a conversion whose tables depend on the model, or that leaves reading to a
    # library.

    def suited_to(self, theirs: dict[str, Any]) -> "Conversion":
        """The conversion for the model with this config.json."""
        return self

    def read_weights(self, folder: Path) -> dict[str, Tensor] | None:
        """The checkpoint's tensors, by the names in the tables. None has Plait read the files."""
        return None

    def read_tokenizer(self, folder: Path, class_name: str | None) -> tuple[str, dict[str, Any]]:
        """The text of a tokenizer.json that is whole, and the tokenizer_config.json beside it."""
        raise PlaitError("Supply its tokenizer.json.")
