"""The contract of `adapter=`: a few new weights that are trained in place of the encoder's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from plait.contract.encoder import Encoder


class Adapter(ABC):
    """It lives in a run and its checkpoints. The saved model is a plain one."""

    name: ClassVar[str]
    rate_factor: ClassVar[float] = 1.0  # on the default learning rate
    speed_options: ClassVar[tuple[str, ...]] = ()  # which a resume may change

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def attach(self, encoder: Encoder, blocks: Sequence[nn.Module]) -> None:
        """Register the new weights inside the encoder, whose layers are `blocks`.

        At first they must change no output.
        """

    @abstractmethod
    def merged(self, encoder: Encoder) -> dict[str, Tensor]:
        """By name, the encoder's tensors that must change for it to do without the new ones."""
