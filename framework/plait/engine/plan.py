"""What a run will do. It is settled before the first step, and nothing changes it afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from plait.config.schema import Config
from plait.data.corpus import Corpus
from plait.data.examples import Examples
from plait.data.mixing import Mixture
from plait.data.plan import BatchPlan
from plait.engine.optim import Layers
from plait.engine.state import RunState
from plait.errors import counted
from plait.model.model import Model


@dataclass(frozen=True)
class Plan:
    config: Config  # a copy of the user's, with each value that was left to Plait filled in
    model: Model
    corpus: Corpus
    examples: Mapping[str, Examples]  # by split
    batches: BatchPlan | Mixture  # of training
    state: RunState  # where the run stands before its next step
    companions: Tensor | None  # of each training example, as the task chose them
    steps: int
    token_work: float  # floating-point operations, forward and backward
    validation_interval: int  # in steps
    monitor: str
    refits: bool  # a second run follows, on the held-out rows too
    layers: Layers  # of the encoder, for the optimiser
    unreached: tuple[str, ...]  # parameters that are left out, since the task's losses ignore them

    @property
    def step_size(self) -> str:
        tokens = self.config.batch_tokens
        return counted(tokens, "token") if tokens else counted(self.config.batch_size, "row")
