"""The base of a transformer encoder: every linear layer runs on real tokens only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from plait.contract.encoder import Encoder, EncoderOutput
from plait.contract.encoder_spec import Direction, EncoderSpec
from plait.contract.tokens import Tokens, TracedTokens
from plait.errors import require, require_choice, require_positive, require_share
from plait.nn.attention import attend, varlen_agrees
from plait.nn.packing import Packing, TracedPacking

MEANS = ("mean", "normed_mean")  # the poolers that read every token


@dataclass
class TransformerConfig:
    hidden_size: int = 128
    num_layers: int = 2
    num_heads: int | None = None  # one for each 64 units, unless set
    intermediate_size: int | None = None
    max_positions: int = 512
    dropout: float = 0.1
    attention_dropout: float | None = None  # `dropout`, unless set
    pooler: str = "dense"
    norm_eps: float = 1e-12
    attention: str = "padded"
    gradient_checkpointing: bool = False

    def __post_init__(self) -> None:
        require_positive("encoder.", self, "hidden_size", "num_layers", "num_heads")
        require_positive("encoder.", self, "intermediate_size", "max_positions", "norm_eps")
        require_share("encoder.", self, "dropout", "attention_dropout")
        require_choice("encoder.pooler", self.pooler, ("dense", "cls", *MEANS))
        require_choice("encoder.attention", self.attention, ("padded", "varlen"))
        require(
            self.hidden_size % self.heads == 0,
            f"encoder.hidden_size={self.hidden_size} is not divisible by its {self.heads} heads. "
            "Change it, or encoder.num_heads.",
        )

    @property
    def heads(self) -> int:
        return self.num_heads or max(1, self.hidden_size // 64)

    @property
    def deviation(self) -> float:
        """Of new weights: BERT's 0.02 at BERT-base's width, and more where layers are narrower."""
        return float(0.02 * (768 / max(self.hidden_size, 64)) ** 0.5)

    @property
    def attention_rate(self) -> float:
        return self.dropout if self.attention_dropout is None else self.attention_dropout


class TransformerLayer(nn.Module):
    """Attention needs to know the rows. What comes before and after it works token by token."""

    window: int | None = None  # how far a token sees to either side, if not everywhere

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config

    def before(self, hidden: Tensor, columns: Tensor) -> Sequence[Tensor]:
        """(tokens, hidden) -> queries, keys and values, each (tokens, heads, head size)"""
        raise NotImplementedError

    def split_heads(self, projected: Tensor) -> Sequence[Tensor]:
        return torch.unflatten(projected, 1, (3, self.config.heads, -1)).unbind(1)

    def after(self, hidden: Tensor, context: Tensor) -> Tensor:
        """The layer's input and what attention made of it, each (tokens, hidden) -> its output."""
        raise NotImplementedError

    def forward(self, hidden: Tensor, packing: Packing, wanted: Tensor | None) -> Tensor:
        rate = self.config.attention_rate if self.training else 0.0
        context = attend(self.before(hidden, packing.columns), packing, rate, self.window)
        if wanted is not None:
            hidden, context = hidden.index_select(0, wanted), context.index_select(0, wanted)
        return self.after(hidden, context)


class Transformer(Encoder):
    """A subclass builds `layers`, a ModuleList of TransformerLayer, and writes `embed`."""

    directions = (Direction.BIDIRECTIONAL, Direction.CAUSAL)
    layers: nn.ModuleList

    def __init__(self, config: Any, spec: EncoderSpec) -> None:
        super().__init__()
        self.config = config
        self.causal = spec.causal
        self.hidden_size = config.hidden_size

    def embed(self, tokens: Tokens, columns: Tensor) -> Tensor:
        """(real tokens, hidden)"""
        raise NotImplementedError

    def score_bias(self, time: int) -> Tensor | None:
        """(heads, queries, keys): what every layer adds to its attention scores."""
        return None

    def finish(self, hidden: Tensor) -> Tensor:
        """What follows the last layer, token by token."""
        return hidden

    def finish_pooled(self, pooled: Tensor) -> Tensor:
        return pooled

    def forward(
        self,
        tokens: Tokens,
        positions: Tensor | None = None,
        pools: bool = True,
        shift: Tensor | None = None,
    ) -> EncoderOutput:
        """`positions` and `pools` serve `select` and `pick`, so that they too are module calls.

        `shift`, (real tokens, hidden), is added to the embeddings, in units of each one's size.
        """
        if positions is None:
            return self._everywhere(tokens, shift)
        # The summary is a causal row's last token, and any other's first.
        summary = tokens.ends if self.causal else tokens.starts
        wanted = torch.cat([positions, summary]) if pools else positions
        hidden = self._run(tokens, tokens.among_real(wanted), shift)
        if not pools:
            return EncoderOutput(hidden, hidden[:0])
        chosen, pooled = hidden.split([positions.shape[0], summary.shape[0]])
        return EncoderOutput(chosen, self.finish_pooled(pooled))

    def select(self, tokens: Tokens, positions: Tensor) -> EncoderOutput:
        if self.config.pooler in MEANS or type(self).forward is not Transformer.forward:
            return super().select(tokens, positions)
        output: EncoderOutput = self(tokens, positions)
        return output

    def pick(self, tokens: Tokens, positions: Tensor) -> Tensor:
        if type(self).forward is not Transformer.forward:
            return super().pick(tokens, positions)
        output: EncoderOutput = self(tokens, positions, pools=False)
        return output.sequence_output

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.layers)

    def _everywhere(self, tokens: Tokens, shift: Tensor | None) -> EncoderOutput:
        sequence = tokens.unpack(self._run(tokens, None, shift))
        if self.config.pooler == "mean":
            return EncoderOutput(sequence, self.finish_pooled(tokens.mean(sequence)))
        if self.config.pooler == "normed_mean":
            return EncoderOutput(sequence, self.finish_pooled(self._normed_mean(tokens, sequence)))
        pooled = tokens.last(sequence) if self.causal else sequence[:, 0]
        return EncoderOutput(sequence, self.finish_pooled(pooled))

    def _normed_mean(self, tokens: Tokens, sequence: Tensor) -> Tensor:
        """What one more layer would leave at [CLS] if it had no queries, so that it can export.

        That is the mean, under any bias that every layer's attention has, and then a layer norm.
        """
        bias = self.score_bias(tokens.ids.shape[1])
        if bias is None:
            mean = tokens.mean(sequence)
        else:
            scores = bias[None, :, 0].masked_fill(~tokens.mask[:, None], -torch.inf)
            shares = scores.softmax(2).transpose(1, 2)[..., None]  # (batch, time, heads, 1)
            mean = (shares * torch.unflatten(sequence, 2, (len(bias), -1))).sum(1).flatten(1)
        return F.layer_norm(mean, [self.hidden_size], eps=1e-12)

    def _run(self, tokens: Tokens, wanted: Tensor | None, shift: Tensor | None) -> Tensor:
        """The last layer's output at the `wanted` real tokens, or at all of them."""
        bias = self.score_bias(tokens.ids.shape[1])
        if isinstance(tokens, TracedTokens):
            packing: Packing = TracedPacking(tokens, self.causal, bias)
        else:
            packing = Packing(tokens, self.causal, self._can_use_varlen(tokens), bias)
        hidden = self.embed(tokens, packing.columns)
        if shift is not None:
            hidden = hidden + shift * hidden.detach().square().mean(1, keepdim=True).sqrt()
        if (real := packing.spread()) is not None:
            hidden = hidden.new_zeros(len(packing.columns), hidden.shape[1]).index_copy(
                0, real, hidden
            )
            wanted = real if wanted is None else real[wanted]
        for layer in self.layers:
            inputs = hidden, packing, wanted if layer is self.layers[-1] else None
            if self.config.gradient_checkpointing and self.training:
                hidden = checkpoint(layer, *inputs, use_reentrant=False)
            else:
                hidden = layer(*inputs)
        return self.finish(hidden)

    def _can_use_varlen(self, tokens: Tokens) -> bool:
        head_size = self.hidden_size // self.config.heads
        return bool(
            self.config.attention == "varlen"
            and tokens.ids.is_cuda
            and torch.is_autocast_enabled("cuda")  # the kernel takes half precision only
            and min(tokens.lengths) < max(tokens.lengths)
            and head_size % 8 == 0
            and head_size <= 128
            and torch.cuda.get_device_capability(tokens.ids.device) >= (8, 0)
            and varlen_agrees(tokens.ids.device, torch.get_autocast_dtype("cuda"))
        )

    def compile_layers(self) -> None:
        # Both halves see only (tokens, hidden), so one dynamic size covers every batch.
        for layer in self.layers:
            for half in ("before", "after"):
                setattr(layer, half, torch.compile(getattr(layer, half), dynamic=True))

    @classmethod
    def adjusted(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        if "dropout" in changes:  # one rate for everything, wherever the checkpoint had several
            return saved | changes | {"attention_dropout": None}
        return saved | changes

    @classmethod
    def validate(cls, config: Any, spec: EncoderSpec) -> None:
        require(
            spec.max_length <= config.max_positions,
            f"data.max_length={spec.max_length} is longer than the encoder's "
            f"{config.max_positions} positions. Lower it or, if training from scratch, raise "
            "encoder.max_positions.",
        )

    def learning_rate(self, pretrained: bool) -> float:
        if pretrained:
            return super().learning_rate(pretrained)
        # 2e-3 for bert_tiny, 7e-4 for bert_mini, 1.4e-4 for bert_base
        return float(2e-3 * min(1, 128 / self.hidden_size * (2 / len(self.layers)) ** 0.5))
