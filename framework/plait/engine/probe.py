"""Trial batches before training: they check shapes, and find parameters that the task ignores."""

from collections.abc import Iterable, Iterator, Sequence

from torch import Tensor

from plait.contract.batch import Batch
from plait.contract.encoder import Encoder, EncoderOutput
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


def weights_behind(outputs: Iterable[Tensor]) -> Iterator[Tensor]:
    """The tensors that a backward pass from these outputs would give a gradient."""
    waiting, seen = [each.grad_fn for each in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def trial_losses(model: Model, batch: Batch) -> dict[str, Tensor]:
    """In evaluation, a task may leave out losses that only training has."""
    losses = model.task.forward(model.encoder, model.head, batch).losses
    named = set(losses) == set(batch.counts) if model.training else set(losses) <= set(batch.counts)
    require(
        losses and named and all(loss.ndim == 0 for loss in losses.values()),
        f"The task {model.task.name} must return one summed loss, a scalar, for each of its "
        f"counts {list(batch.counts)}. It returned "
        f"{ {name: tuple(loss.shape) for name, loss in losses.items()} }.",
    )
    weighted = model.task.loss_weights(batch.progress)
    require(
        set(weighted) <= set(batch.counts),
        f"The task {model.task.name} weights the losses {list(weighted)}, and its counts name "
        f"{list(batch.counts)}.",
    )
    return losses


def probe(model: Model, held_out: Batch, training: Sequence[Batch]) -> tuple[str, ...]:
    """The parameters that the encoder uses and the task does not, such as a pooler under MLM.

    DDP refuses such parameters. One that merely sits out these batches is not among them.
    """
    saved = model.state_dict()
    buffers = {name: each.clone() for name, each in model.named_buffers() if name in saved}
    output = model.eval().encoder(held_out.tokens)
    require_shapes(model.encoder, held_out.tokens, output)
    unreached = set(map(id, weights_behind(output[:2])))
    for batch in (held_out, *training):
        losses = trial_losses(model.train(batch is not held_out), batch)
        unreached -= set(map(id, weights_behind(losses.values())))
    model.load_state_dict(buffers, strict=False)  # a batch norm must not learn from a trial
    model.train()
    if model.task.trains_whole_encoder:
        return ()
    return tuple(name for name, each in model.named_parameters() if id(each) in unreached)
