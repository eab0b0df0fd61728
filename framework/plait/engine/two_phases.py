"""A loss over the whole step, in the memory of one micro-batch (GradCache; Gao et al., 2021).

Each device keeps only the vectors of its micro-batches, and all devices exchange them and work out
the same loss. Its backward pass then runs each micro-batch again, with the same dropout.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from plait.contract.batch import Batch, TaskOutput
from plait.contract.tokens import at_least_float32
from plait.contract.two_phases import TwoPhaseTask, exact_loss
from plait.data.steps import Share
from plait.engine.processes.world import World
from plait.model.model import Model


def in_two_phases(model: Model, batch: Batch, share: Share, world: World) -> TaskOutput:
    task = model.task
    assert isinstance(task, TwoPhaseTask)
    *replayed, last = share.micro_batches
    parts: list[Tensor] = []
    for tokens in replayed:
        inputs = model.encoder, model.head, tokens
        if torch.is_grad_enabled():
            parts.append(checkpoint(task.represent, *inputs, use_reentrant=False))
            torch.clear_autocast_cache()  # or their gradients would add up in half precision
        else:
            parts.append(task.represent(*inputs))
    # The backward pass begins here, so this one's states are gone before another's are made.
    parts.append(task.represent(model.encoder, model.head, last))
    own = at_least_float32(torch.cat(parts)[: len(share.places)])
    if own.requires_grad and world.size > 1:
        own.register_hook(lambda gradient: gradient * world.size)  # DDP averages, and these add up

    vectors = own.new_zeros(len(batch.tokens.lengths), *own.shape[1:])
    vectors = world.add_up_tensor(vectors.index_copy_(0, share.places, own.detach()))
    output = exact_loss(task, model.head, vectors.index_copy(0, share.places, own), batch)
    return output._replace(records={}) if world.rank else output
