"""Layers that plugins share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait.contract.encoder import Encoder
from plait.contract.products import add_outer, project
from plait.contract.rows import Example

TILE_ROWS, TILE_TOKENS = 400, 2048  # of the logits, on a CPU


def dropout(hidden: Tensor, probability: float, training: bool) -> Tensor:
    """`F.dropout`, with the probability rounded to 1/65,536 on a CPU.

    There torch draws a double for each element, one at a time. Sixteen bits are enough.
    """
    if not training or probability == 0:
        return hidden
    dropped = round(probability * 65_536)
    if not hidden.is_cpu or dropped == 65_536 or torch.compiler.is_compiling():
        return F.dropout(hidden, probability)
    # Seeding from torch keeps `torch.manual_seed` and gradient checkpointing in charge.
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = source.random_raw(hidden.numel() // 4 + 1).view(np.uint16)[: hidden.numel()]
    kept = torch.from_numpy((bits >= dropped).view(np.uint8)).view(hidden.shape)
    return _Masked.apply(hidden, kept, 65_536 / (65_536 - dropped))  # type: ignore[no-any-return,no-untyped-call]


class _Masked(torch.autograd.Function):
    """Keeps the mask in bytes for the backward pass."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, kept: Tensor, scale: float) -> Tensor:
        context.save_for_backward(kept)
        context.scale = scale
        return kept.to(hidden.dtype).mul_(hidden).mul_(scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (kept,) = context.saved_tensors
        return kept.to(gradient.dtype).mul_(gradient).mul_(context.scale), None, None


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return project(input, self.weight, self.bias)


def linear(inputs: int, outputs: int, bias: bool = True, deviation: float = 0.02) -> nn.Linear:
    """A linear layer initialised as BERT's are."""
    layer = Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=deviation)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Transform(nn.Module):
    """Dense, GELU, layer norm: what BERT puts between its last layer and the vocabulary."""

    def __init__(self, inputs: int, outputs: int, eps: float = 1e-5, bias: bool = True) -> None:
        super().__init__()
        self.dense = linear(inputs, outputs, bias)
        self.norm = nn.LayerNorm(outputs, eps, bias=bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(F.gelu(self.dense(hidden)))  # type: ignore[no-any-return]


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

    def forward(self, encoder: Encoder, hidden: Tensor) -> Tensor:
        """(positions, hidden) -> (positions, vocabulary)"""
        return project(self.transform(hidden), self._weight(encoder), self.bias)

    def loss(self, encoder: Encoder, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy and, in evaluation only, each position's likeliest token."""
        if not self.training:
            return _score(self.transform(hidden), self._weight(encoder), self.bias, targets)
        if hidden.is_cpu and not torch.is_autocast_enabled("cpu"):
            inputs = self.transform(hidden), self._weight(encoder), self.bias, targets
            return _ChunkedLoss.apply(*inputs), targets[:0]  # type: ignore[no-untyped-call]
        return F.cross_entropy(self(encoder, hidden), targets, reduction="sum"), targets[:0]


def _score(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The loss and the guesses, tile by tile: whole rows of logits would fragment a CPU's heap."""
    rows, tokens = (TILE_ROWS, TILE_TOKENS) if hidden.is_cpu else (1 << 14, len(bias))
    losses, guesses = [], []
    for part, wanted in zip(hidden.split(rows), targets[:, None].split(rows), strict=True):
        found = []
        for start in range(0, len(bias), tokens):
            block = slice(start, start + tokens)
            tile = project(part, weight[block], bias[block]).to(bias.dtype)  # (rows, tokens)
            top, place = tile.max(1)
            # From the tile itself, since under autocast another product would round otherwise.
            own = tile.gather(1, (wanted - start).clamp(0, tile.shape[1] - 1))[:, 0]
            found.append((tile.logsumexp(1), top, place + start, own))
        sums, tops, places, owns = map(torch.stack, zip(*found, strict=True))  # (blocks, rows)
        losses.append(sums.logsumexp(0) - owns.gather(0, wanted.T // tokens)[0])
        guesses.append(places.gather(0, tops.argmax(0, keepdim=True))[0])
    return torch.cat(losses).sum(), torch.cat(guesses)


class _ChunkedLoss(torch.autograd.Function):
    """Projection and cross-entropy together, in tiles that fit the processor's cache.

    Only one run of rows has logits at a time. The gradient of a sum is known up to one factor,
    so it is worked out before they are dropped.
    """

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
    ) -> Tensor:
        # The loss is log(sum(exp(logits))) minus the target's logit. First the second part.
        wanted = weight[targets]
        loss = -((hidden * wanted).sum(1) + bias[targets])
        to_hidden = wanted.neg_()
        to_weight = torch.zeros_like(weight).index_add_(0, targets, hidden, alpha=-1)
        to_bias = -torch.bincount(targets, minlength=len(bias)).to(bias.dtype)

        runs, blocks = max(1, -(-len(hidden) // TILE_ROWS)), -(-len(bias) // TILE_TOKENS)
        weights, biases, to_weights, to_biases = (
            each.tensor_split(blocks) for each in (weight, bias, to_weight, to_bias)
        )
        parts = (each.tensor_split(runs) for each in (hidden, to_hidden, loss))
        for rows, to_rows, row_loss in zip(*parts, strict=True):
            tiles, tops, sums = [], [], []
            for block in range(blocks):
                tile = project(rows, weights[block], biases[block])  # (rows, tokens)
                tops.append(tile.amax(1, keepdim=True))
                tiles.append(tile.sub_(tops[-1]).exp_())
                sums.append(tile.sum(1, keepdim=True).log_() + tops[-1])
            total = torch.stack(sums).logsumexp(0)
            row_loss += total[:, 0]
            for block, tile in enumerate(tiles):
                scale = (tops[block] - total).exp_()  # tile * scale would be the probabilities
                to_rows.addcmul_(project(tile, weights[block].T), scale)
                add_outer(to_weights[block], tile, rows * scale)
                to_biases[block].addmv_(tile.T, scale[:, 0])
        context.gradients = to_hidden, to_weight, to_bias
        return loss.sum()

    @staticmethod
    def backward(context: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.gradients
        del context.gradients  # scaled in place, so they can be handed over only once
        return *(each.mul_(factor) for each in gradients), None
