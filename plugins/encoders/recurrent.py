"""Recurrent encoders: Elman's cell, the LSTM and the GRU, on torch's fused kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from plait import (
    Direction,
    Encoder,
    EncoderOutput,
    EncoderSpec,
    Tokens,
    dropout,
    encoders,
    require,
    require_choice,
    require_positive,
    require_share,
)


def unroll(
    cell: nn.RNNBase, inputs: Tensor, lengths: Sequence[int], state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Run one layer from left to right, as TensorFlow's `dynamic_rnn` does.

    Takes (batch, time, features) and an optional initial state, (batch, units); an LSTM's is
    its output and its memory side by side. Returns the outputs, and the state at each row's
    last real token. Outputs past a row's end mean nothing.
    """
    ragged = min(lengths) < inputs.shape[1]
    if not isinstance(cell, nn.LSTM):
        outputs, _ = cell(inputs, None if state is None else state[None].contiguous())
        if not ragged:
            return outputs, outputs[:, -1]
        # torch's own final state has run on through the padding.
        ends = torch.tensor(lengths).to(inputs.device, non_blocking=inputs.is_cuda) - 1
        return outputs, outputs.take_along_dim(ends[:, None, None], 1)[:, 0]
    if not ragged:
        outputs, final = cell(inputs, _halves(state))
        return outputs, torch.cat(final, 2)[0]
    # The memory is not among the outputs, so the kernel itself has to stop at each end. It wants
    # the longest row first, and if torch did that sorting a GPU would have to wait.
    ranked, order = torch.tensor(lengths).sort(descending=True, stable=True)
    order, back = (
        each.to(inputs.device, non_blocking=inputs.is_cuda) for each in (order, order.argsort())
    )
    start = _halves(None if state is None else state[order])
    packed, final = cell(pack_padded_sequence(inputs[order], ranked, True), start)
    outputs, _ = pad_packed_sequence(packed, True, total_length=inputs.shape[1])
    return outputs[back], torch.cat(final, 2)[0][back]


def _halves(state: Tensor | None) -> tuple[Tensor, ...] | None:
    return None if state is None else tuple(each[None].contiguous() for each in state.chunk(2, 1))


@dataclass
class RecurrentConfig:
    hidden_size: int = 192  # of the output: two directions get half each
    num_layers: int = 1
    dropout: float = 0.1
    pooler: str = "last"

    def __post_init__(self) -> None:
        require_positive("encoder.", self, "hidden_size", "num_layers")
        require_share("encoder.", self, "dropout")
        require_choice("encoder.pooler", self.pooler, ("last", "mean"))


class RecurrentLayer(nn.ModuleList):
    """One cell, or one for each direction."""

    def forward(
        self, hidden: Tensor, tokens: Tokens, state: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if len(self) == 1 and torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return self[0](hidden)[0], hidden[:, 0]  # a graph has no lengths, and needs no state
        if len(self) == 1:
            return unroll(self[0], hidden, tokens.lengths, state)  # type: ignore[arg-type]
        return self._both_ways(hidden, tokens), None

    def _both_ways(self, hidden: Tensor, tokens: Tokens) -> Tensor:
        # Reversing each row within its length keeps the padding last. Packed sequences would do
        # the same, but their backward pass on a CPU is quadratic in the length.
        places = torch.arange(hidden.shape[1], device=hidden.device)
        mirrored = torch.where(tokens.mask, tokens.mask.sum(1, keepdim=True) - 1 - places, places)
        starts = torch.arange(hidden.shape[0], device=hidden.device)[:, None] * hidden.shape[1]
        order = (starts + mirrored).flatten()

        def reverse(rows: Tensor) -> Tensor:
            return rows.flatten(0, 1).index_select(0, order).view(rows.shape)

        return torch.cat([self[0](hidden)[0], reverse(self[1](reverse(hidden))[0])], 2)


class Recurrent(Encoder):
    directions = (Direction.CAUSAL, Direction.BIDIRECTIONAL)
    recurrent = True

    def __init__(self, config: Any, spec: EncoderSpec) -> None:
        super().__init__()
        self.config = config
        self.causal = spec.causal
        self.hidden_size = width = config.hidden_size
        self.embedding = nn.Embedding(spec.vocab_size, width)
        nn.init.normal_(self.embedding.weight, std=0.1)  # it is the output layer too
        sides = 1 if spec.causal else 2
        self.layers = nn.ModuleList(
            RecurrentLayer(self.build_cell(width, width // sides) for _ in range(sides))
            for _ in range(config.num_layers)
        )

    def build_cell(self, inputs: int, units: int) -> nn.RNNBase:
        raise NotImplementedError

    # Under autocast cuDNN's cells may run in fp16 even for bf16, and so with no loss scaling.
    @torch.autocast("cuda", enabled=False)  # type: ignore[untyped-decorator]
    def forward(self, tokens: Tokens, state: Tensor | None = None) -> EncoderOutput:
        """`state`, (batch, layers, units), continues a causal encoder from an earlier output."""
        hidden = dropout(self.embedding(tokens.ids), self.config.dropout, self.training)
        finals = []
        for depth, layer in enumerate(self.layers):
            hidden, final = layer(hidden, tokens, None if state is None else state[:, depth])
            finals.append(final)
            hidden = dropout(hidden, self.config.dropout, self.training)
        hidden = hidden * tokens.mask[..., None]
        pooled = tokens.mean(hidden) if self.config.pooler == "mean" else tokens.last(hidden)
        if self.config.pooler == "last" and not self.causal:  # backwards, the last is the first
            half = self.hidden_size // 2
            pooled = torch.cat([pooled[:, :half], hidden[:, 0, half:]], 1)
        return EncoderOutput(hidden, pooled, torch.stack(finals, 1) if self.causal else None)

    @classmethod
    def validate(cls, config: Any, spec: EncoderSpec) -> None:
        require(
            spec.causal or config.hidden_size % 2 == 0,
            f"encoder.hidden_size={config.hidden_size} must be even: each direction gets half.",
        )

    def learning_rate(self, pretrained: bool) -> float:
        return (1e-3 if pretrained else 4e-3) * min(1.0, 192 / self.hidden_size)


@encoders.register("basic_rnn")
class BasicRNN(Recurrent):
    """Elman's cell: output = new state = activation([input, state] · kernel + bias)."""

    @dataclass
    class Config(RecurrentConfig):
        activation: str = "tanh"

        def __post_init__(self) -> None:
            super().__post_init__()
            require_choice("encoder.activation", self.activation, ("tanh", "relu"))

    def build_cell(self, inputs: int, units: int) -> nn.RNNBase:
        cell = nn.RNN(inputs, units, nonlinearity=self.config.activation, batch_first=True)
        nn.init.zeros_(cell.get_parameter("bias_ih_l0"))
        # torch's cell has a second bias, and the formula has not.
        nn.init.zeros_(cell.get_parameter("bias_hh_l0")).requires_grad_(False)
        return cell


@encoders.register("lstm")
class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

    Config = RecurrentConfig

    def build_cell(self, inputs: int, units: int) -> nn.RNNBase:
        return nn.LSTM(inputs, units, batch_first=True)


@encoders.register("gru")
class GRU(Recurrent):
    """The gated recurrent unit (Cho et al., 2014)."""

    Config = RecurrentConfig

    def build_cell(self, inputs: int, units: int) -> nn.RNNBase:
        return nn.GRU(inputs, units, batch_first=True)
