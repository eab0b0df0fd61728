"""The optional hook through which an encoder reads and writes Hugging Face checkpoints."""

from abc import ABC, abstractmethod
from typing import Any

from plait.contract.encoder_spec import Direction, EncoderSpec

KeyTable = dict[str, str | tuple[str, ...]]
"""Our module or parameter names, and theirs. `{}` stands for a layer's number.

A tuple lists tensors of theirs that we keep as one, joined along the first dimension.
"""


class Conversion(ABC):
    model_type: str  # as in config.json
    prefix: str  # under which a model with a head keeps its encoder
    encoder_keys: KeyTable
    heads: dict[str, tuple[str, KeyTable]]  # task -> (their class name, the head's keys)
    optional: tuple[str, ...] = ()  # our modules that a checkpoint may lack, as name prefixes
    input_names: tuple[str, ...] = ("input_ids", "attention_mask")

    @abstractmethod
    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        """The encoder's options and direction. Raises `PlaitError` on what it cannot honour."""

    @abstractmethod
    def read_task(self, theirs: dict[str, Any], keys: set[str]) -> tuple[str | None, list[str]]:
        """The task whose head is among these tensor names, if any, and its labels."""

    @abstractmethod
    def write_config(
        self, config: Any, spec: EncoderSpec, task: str, labels: tuple[str, ...]
    ) -> dict[str, Any]:
        """Their config. Raises `PlaitError` if they have no identical architecture."""
