"""One trial batch before training: it checks shapes, and finds parameters the task never uses."""

import torch
from torch import Tensor

from plait.contract.encoder import Encoder, EncoderOutput
from plait.contract.task import Batch
from plait.contract.tokens import Tokens
from plait.errors import require
from plait.model.model import Model


def require_shapes(encoder: Encoder, tokens: Tokens, output: EncoderOutput) -> None:
    who = f"The encoder {encoder.name}"
    require(
        isinstance(output, EncoderOutput),
        f"{who} returned a {type(output).__name__}. Its forward must return an EncoderOutput.",
    )
    batch, time = tokens.ids.shape
    expected = {
        "sequence_output": ("(batch, time, hidden_size)", (batch, time, encoder.hidden_size)),
        "pooled_output": ("(batch, hidden_size)", (batch, encoder.hidden_size)),
    }
    for name, (meaning, shape) in expected.items():
        value = getattr(output, name)
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        require(
            found == shape,
            f"{who} returned a {name} of shape {found}. It must be {meaning}, here {shape}. "
            "Check batch_first, and that self.hidden_size is the width of the outputs.",
        )


def probe(model: Model, batch: Batch) -> None:
    """Freeze what the encoder computes but the task ignores, such as BERT's pooler under MLM.

    DDP refuses such parameters. One that merely sits out this batch is left alone.
    """
    model.eval()
    output = model.encoder(batch.tokens)
    require_shapes(model.encoder, batch.tokens, output)
    trainable = [each for each in model.encoder.parameters() if each.requires_grad]
    computed = _reached(output.sequence_output.sum() + output.pooled_output.sum(), trainable)
    losses = model.task.forward(model.encoder, model.head, batch).losses
    require(
        set(losses) == set(batch.counts) and all(loss.ndim == 0 for loss in losses.values()),
        f"The task {model.task.name} must return one summed loss, a scalar, for each of its "
        f"counts {list(batch.counts)}. It returned "
        f"{ {name: tuple(loss.shape) for name, loss in losses.items()} }.",
    )
    used = _reached(torch.stack(list(losses.values())).sum(), trainable)
    for parameter in trainable:
        parameter.requires_grad_(id(parameter) not in computed - used)
    model.train()


def _reached(value: Tensor, parameters: list[torch.nn.Parameter]) -> set[int]:
    if not parameters or not value.requires_grad:
        return set()
    gradients = torch.autograd.grad(value, parameters, allow_unused=True)
    return {
        id(each) for each, found in zip(parameters, gradients, strict=True) if found is not None
    }
