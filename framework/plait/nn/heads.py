"""The two heads that most tasks need: one score for each label, or for each token."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait.contract.encoder import Encoder
from plait.contract.rows import Example
from plait.nn.dropout import dropout
from plait.nn.layers import Transform, linear
from plait.nn.products import in_bf16, project
from plait.nn.tiled_loss import TiledLoss, score_in_tiles


class LinearHead(nn.Module):
    """(..., hidden) -> (..., outputs), as published heads do it. `task` is a task's name."""

    prior: Tensor  # how often each label stood in training

    def __init__(self, encoder: Encoder, task: str, outputs: int) -> None:
        super().__init__()
        self.transform = encoder.head_transform(task) or nn.Identity()
        self.output = linear(encoder.hidden_size, outputs)
        # As in BERT, the head drops what the encoder drops, so one option turns all of it off.
        self.rate: float = getattr(getattr(encoder, "config", None), "dropout", 0.0)
        self.register_buffer("prior", torch.zeros(outputs))

    def features(self, hidden: Tensor) -> Tensor:
        """What `output` reads, before dropout."""
        return self.transform(hidden)  # type: ignore[no-any-return]

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = dropout(self.features(hidden), self.rate, self.training)
        # Half precision would round an answer to three digits, and tie close ones.
        exact = (
            nullcontext() if self.training else torch.autocast(hidden.device.type, enabled=False)
        )
        with exact:
            logits: Tensor = self.output(hidden.to(self.prior.dtype))
        return logits

    def count(self, labels: Sequence[int]) -> None:
        self.prior.copy_(torch.tensor(labels).bincount(minlength=len(self.prior)))

    def baseline(self, targets: Tensor) -> dict[str, float]:
        """The scores of guessing by training's label frequencies alone, if they are known."""
        if not self.prior.any():
            return {}
        counts = self.prior.cpu().double() + 0.5
        return {
            "baseline_accuracy": (targets == counts.argmax()).double().mean().item(),
            "baseline_loss": -(counts / counts.sum()).log()[targets].mean().item(),
        }


class VocabularyHead(nn.Module):
    """Scores every token. Its weights are `encoder.embedding`'s, passed at call time, if any."""

    prior: Tensor  # (vocabulary,) how often each token stood in training

    def __init__(self, encoder: Encoder, task: str, vocab_size: int) -> None:
        super().__init__()
        table = getattr(encoder, "embedding", None)
        tied = isinstance(table, nn.Embedding) and table.num_embeddings == vocab_size
        width = table.embedding_dim if tied else encoder.hidden_size  # type: ignore[union-attr]
        plain = (
            nn.Identity() if width == encoder.hidden_size else Transform(encoder.hidden_size, width)
        )
        self.transform = encoder.head_transform(task) or plain
        self.weight = None if tied else nn.Parameter(torch.randn(vocab_size, width) * 0.02)
        self.bias = nn.Parameter(torch.zeros(vocab_size))
        self.register_buffer("prior", torch.zeros(vocab_size))

    def count(self, examples: Iterable[Example], unscored: Any, new: bool) -> None:
        """Record token frequencies. A new head starts from them, and saves steps learning them."""
        counts = np.zeros(len(self.bias))
        for example in examples:
            np.add.at(counts, example["ids"], 1)
        counts[unscored] = 0
        self.prior.copy_(torch.from_numpy(counts).to(self.prior.dtype))
        if new:
            self.bias.data.copy_(self._log_frequencies().to(self.bias.dtype))

    def _log_frequencies(self) -> Tensor:
        smoothed = self.prior.cpu().double() + 0.5  # MPS has no float64
        return (smoothed / smoothed.sum()).log()

    def baseline(self, targets: Tensor) -> dict[str, float]:
        """The loss of guessing by frequency alone, if the frequencies are known."""
        if not self.prior.any():
            return {}
        return {"baseline_loss": -self._log_frequencies()[targets].mean().item()}

    def _weight(self, encoder: Encoder) -> Tensor:
        return encoder.embedding.weight if self.weight is None else self.weight  # type: ignore[union-attr,return-value]

    def forward(self, encoder: Encoder, hidden: Tensor, targets: Tensor | None = None) -> Any:
        """(positions, hidden) -> (positions, vocabulary) or, given targets, what `loss` returns."""
        inputs = self.transform(hidden), self._weight(encoder), self.bias
        if targets is None:
            return project(*inputs)
        if not self.training:
            return score_in_tiles(*inputs, targets)
        if in_bf16(hidden) or (hidden.is_cpu and not torch.is_autocast_enabled("cpu")):
            return TiledLoss.apply(*inputs, targets), targets[:0]  # type: ignore[no-untyped-call]
        return F.cross_entropy(project(*inputs), targets, reduction="sum"), targets[:0]

    def loss(self, encoder: Encoder, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy and, in evaluation only, each position's likeliest token."""
        loss, guesses = self(encoder, hidden, targets)
        return loss, guesses
