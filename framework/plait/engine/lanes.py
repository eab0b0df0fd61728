"""The state that a recurrent encoder carries from one step to the next."""

from collections.abc import Iterator

import torch
from torch import Tensor

from plait.contract.batch import Batch, TaskOutput
from plait.data.steps import Step
from plait.engine.processes.world import World
from plait.engine.two_phases import in_two_phases
from plait.model.model import Model


class Lanes:
    """Holds this device's lanes only. Lane n belongs to rank n modulo the number of ranks."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.states: dict[int, Tensor] = {}

    def run(self, model: Model, step: Step) -> Iterator[tuple[Batch, TaskOutput]]:
        """The task's output for each micro-batch, computed as it is asked for."""
        if step.share is not None:
            (whole,) = step.batches
            yield whole, in_two_phases(model, whole, step.share, self.world)
            return
        if step.fresh:
            self.states.clear()
        for number, batch in enumerate(step.batches):
            lanes = step.lanes[number] if step.lanes and not step.idle else []
            if lanes and not step.fresh:
                state = torch.stack([self.states[lane] for lane in lanes])
                batch = batch._replace(state=state.to(batch.tokens.ids.device))
            output = model.task.forward(model.encoder, model.head, batch)
            if lanes and output.state is not None:
                kept = output.state.detach().nan_to_num(0, 0, 0)  # or one bad step would spoil all
                self.states.update(zip(lanes, kept, strict=True))
            yield batch, output
