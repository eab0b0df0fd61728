"""A residual stack of convolutions, max-pooled over time (after Kim, 2014)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from plait import Direction, Encoder, EncoderOutput, EncoderSpec, Tokens, encoders, require


@encoders.register("text_cnn")
class TextCNN(Encoder):
    """Convolutions over neighbouring tokens."""

    directions = (Direction.BIDIRECTIONAL, Direction.CAUSAL)

    @dataclass
    class Config:
        hidden_size: int = 128
        num_layers: int = 2
        kernel_size: int = 3

        def __post_init__(self) -> None:
            require(self.kernel_size >= 3, "encoder.kernel_size must be 3 or more.")

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        super().__init__()
        self.hidden_size = width = config.hidden_size
        self.embedding = nn.Embedding(spec.vocab_size, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, config.kernel_size) for _ in range(config.num_layers)
        )
        reach = config.kernel_size - 1
        self.padding = (reach, 0) if spec.causal else (reach // 2, reach - reach // 2)

    def forward(self, tokens: Tokens) -> EncoderOutput:
        hidden, real = self.embedding(tokens.ids).mT, tokens.mask[:, None]  # (batch, hidden, time)
        for layer in self.layers:
            # Zero the padding before each layer, or a kernel would read it.
            hidden = hidden + F.gelu(layer(F.pad(hidden * real, self.padding)))
        return EncoderOutput(hidden.mT, hidden.masked_fill(~real, -torch.inf).amax(2))
