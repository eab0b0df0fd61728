"""One step of an embedding model, by the engine and by plain passes."""

import torch

from helpers import untrained_model
from plait.checks.encoder import gradients
from plait.checks.fakes import examples_for
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait.engine.lanes import Lanes
from plait.engine.processes.world import World


def step_of(model, rows, micro_batch_size=None, **layout):
    examples = examples_for(model, rows)
    selection = Selection(examples, [(0, number) for number in range(rows)])
    return Collator(model.task, True, micro_batch_size, **layout)(selection)


def loss_of(model, step):
    ((_, output),) = Lanes(World(step.share.places.device)).run(model, step)
    return output.losses["ranking"]


def gradients_with_dropout(encoder, device, *overrides):
    """With the micro-batches replayed, and with all of their states kept."""
    model = untrained_model(encoder, "embedding", "encoder.dropout=0.3", *overrides)
    model, step = model.train().to(device), step_of(model, 8, 5).to(torch.device(device))
    torch.manual_seed(1)
    replayed = gradients(model, loss_of(model, step))
    torch.manual_seed(1)
    parts = [model.task.represent(model.encoder, model.head, n) for n in step.share.micro_batches]
    vectors = torch.cat(parts)[step.share.places.argsort()]
    output = model.task.loss(model.head, vectors, step.batches[0])
    plain = gradients(model, output.losses["ranking"])
    return [{key: n for key, n in each.items() if n is not None} for each in (replayed, plain)]
