"""The contract of a task whose loss compares the rows of a step with each other."""

from abc import abstractmethod
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from plait.contract.batch import Batch, TaskOutput
from plait.contract.encoder import Encoder
from plait.contract.task import Task
from plait.contract.tokens import Tokens, at_least_float32


class TwoPhaseTask(Task):
    """`collate` and `loss` see the whole step. Devices and micro-batches divide `represent`."""

    @abstractmethod
    def represent(self, encoder: Encoder, head: Any, tokens: Tokens) -> Tensor:
        """(sequences, ...) for some of the step's sequences, each independent of the others."""

    @abstractmethod
    def loss(self, head: Any, vectors: Tensor, batch: Batch) -> TaskOutput:
        """`vectors` has what `represent` gave for each sequence of `batch.tokens`, in order."""

    def forward(self, encoder: Encoder, head: Any, batch: Batch) -> TaskOutput:
        """Both phases in one pass, to which the engine's result is equal."""
        return exact_loss(self, head, self.represent(encoder, head, batch.tokens), batch)


def exact_loss(task: TwoPhaseTask, head: Any, vectors: Tensor, batch: Batch) -> TaskOutput:
    """Never in half precision, whose three digits a low temperature would turn into noise."""
    kind = vectors.device.type
    with nullcontext() if kind == "meta" else torch.autocast(kind, enabled=False):
        return task.loss(head, at_least_float32(vectors), batch)
