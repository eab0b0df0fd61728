"""The encoder contract: tokens in, vectors out."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from plait.contract.conversion import Conversion
from plait.contract.encoder_spec import Direction, EncoderSpec
from plait.contract.tokens import Tokens


class EncoderOutput(NamedTuple):
    sequence_output: Tensor  # (batch, time, hidden); from `select`, (positions, hidden)
    pooled_output: Tensor  # (batch, hidden)
    state: Tensor | None = None  # (batch, ...), from recurrent encoders only


class Encoder(nn.Module):
    """Built as `cls(config, spec)`. A subclass sets `hidden_size` and writes `forward`.

    An `nn.Embedding` kept as `self.embedding` is tied to the output layer of LM and MLM.
    Everything below `forward` is optional, and so is a method `blocks()`: see `blocks_of`.
    """

    name: ClassVar[str]
    directions: ClassVar[tuple[Direction, ...]] = (Direction.BIDIRECTIONAL,)
    recurrent: ClassVar[bool] = False  # if so, `forward(tokens, state=None)` returns a state
    conversion: ClassVar[Conversion | None] = None
    # Options by these names, if it has them, may be replaced under `encoder=pretrained`,
    adjustable_options: ClassVar[tuple[str, ...]] = ("dropout", "pooler")
    # and these on a resume as well, since they do not change the result.
    speed_options: ClassVar[tuple[str, ...]] = ("attention", "gradient_checkpointing")
    # The value of its option `pooler` that serves a new head best, if not its usual one.
    new_head_pooler: ClassVar[str | None] = None
    hidden_size: int

    def forward(self, tokens: Tokens) -> EncoderOutput:
        raise NotImplementedError(f"{type(self).__name__} must define forward(tokens).")

    def select(self, tokens: Tokens, positions: Tensor) -> EncoderOutput:
        """`forward`, with `sequence_output` at `positions` only. Override it to skip work."""
        output = self(tokens)
        chosen = output.sequence_output.flatten(0, 1).index_select(0, positions)
        return EncoderOutput(chosen, output.pooled_output)

    def pick(self, tokens: Tokens, positions: Tensor) -> Tensor:
        """`sequence_output` alone, by way of `select`. Override it if pooling is costly."""
        return self.select(tokens, positions).sequence_output

    def pool(self, tokens: Tokens) -> Tensor:
        """`pooled_output` alone, by way of `select`."""
        return self.select(tokens, tokens.real[:0]).pooled_output

    @classmethod
    def adjusted(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """A saved encoder's options, with those that the user has replaced."""
        return saved | changes

    @classmethod
    def validate(cls, config: Any, spec: EncoderSpec) -> None:
        """Raise `PlaitError` if the two do not fit. Runs before any data is read."""

    def learning_rate(self, pretrained: bool) -> float:
        """The AdamW rate to use when the user gives none."""
        return 3e-4 * min(1.0, 128 / self.hidden_size) ** 1.25 if pretrained else 2e-3

    def head_transform(self, task: str) -> nn.Module | None:
        """A new layer that this architecture's published heads start with.

        `task` is a task's name, and `plait.head_kind(task)` the kind of its head.
        """
        return None

    def compile_layers(self) -> None:
        """Apply `torch.compile` in a way that serves every batch shape."""
        self.compile(dynamic=True)


def blocks_of(encoder: Encoder) -> Sequence[nn.Module]:
    """Its layers, from the input up, for `optim.layer_decay` and for each layer's states.

    They are what its `blocks()` returns; or its first ModuleList; or else the largest series of
    modules inside it. The base class has no such method, which would hide a `self.blocks`.
    """
    if inspect.isfunction(named := getattr(type(encoder), "blocks", None)):
        return list(named(encoder))
    for child in encoder.children():
        if isinstance(child, nn.ModuleList):
            return list(child)
    containers = nn.ModuleList | nn.Sequential | nn.RNNBase
    found = [each for each in encoder.modules() if isinstance(each, containers)]
    largest = max(found, key=_size, default=nn.ModuleList())
    if isinstance(largest, nn.RNNBase):
        return [largest]
    return [each for each in largest.children() if _size(each)]


def _size(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())
