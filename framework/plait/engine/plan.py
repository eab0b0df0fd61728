"""What a run will do. It is settled before the first step, and nothing changes it afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from plait.config.schema import Config
from plait.data.corpus import Corpus
from plait.data.examples import Examples
from plait.data.plan import BatchPlan
from plait.engine.optim import Layers
from plait.model.model import Model


@dataclass(frozen=True)
class Plan:
    config: Config  # a copy of the user's, with each value that was left to Plait filled in
    model: Model
    corpus: Corpus
    examples: Mapping[str, Examples]  # by split
    batches: BatchPlan  # of training, unless that is a stream
    companions: Tensor | None  # of each training example, as the task chose them
    steps: int
    validation_interval: int  # in steps
    monitor: str
    refits: bool  # a second run follows, on the held-out rows too
    layers: Layers  # of the encoder, for the optimiser
    unreached: tuple[str, ...]  # parameters that are left out, since the task's losses ignore them
