"""An encoder and its head, as the network of a pipeline."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from plait.contract.encoder import Encoder
from plait.contract.head_kind import HeadKind
from plait.contract.pipeline import Network, in_batches
from plait.contract.rows import Example
from plait.contract.tokens import Tokens, at_least_float32


def logits_of(kind: HeadKind | None, encoder: Encoder, head: Any, hidden: Tensor) -> Tensor:
    logits: Tensor = head(encoder, hidden) if kind is HeadKind.VOCABULARY else head(hidden)
    return logits


def padded(examples: Sequence[Example], pad_id: int) -> Tokens:
    segments = None
    if any("segments" in each for each in examples):
        segments = [each.get("segments", [0] * len(each["ids"])) for each in examples]
    return Tokens.pad([each["ids"] for each in examples], pad_id, segments)


def as_array(values: Tensor) -> NDArray[Any]:
    return at_least_float32(values).detach().cpu().numpy()


def network_of(
    kind: HeadKind | None, encoder: Encoder, head: Any, pad_id: int, batch_size: int
) -> Network:
    device = next(encoder.parameters()).device

    def run(examples: list[Example]) -> NDArray[Any]:
        tokens = padded(examples, pad_id)
        if kind is HeadKind.SEQUENCE:
            hidden = encoder.pool(tokens.to(device))
        else:
            positions = tokens.positions(each["columns"] for each in examples)
            hidden = encoder.pick(tokens.to(device), positions.to(device))
        return as_array(logits_of(kind, encoder, head, hidden))

    return in_batches(run, batch_size)
