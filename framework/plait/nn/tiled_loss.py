"""The vocabulary's projection and its cross-entropy together, without whole rows of logits."""

import math
from typing import Any

import torch
from torch import Tensor

from plait.nn.products import add_outer, in_bf16, project

TILE_ROWS, TILE_TOKENS = 384, 2048  # of the logits, on a CPU


def score_in_tiles(
    hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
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


class TiledLoss(torch.autograd.Function):
    """Projection and cross-entropy together, in tiles that fit the processor's cache.

    Only one run of rows has logits at a time. The gradient of a sum is known up to one factor,
    so it is worked out before they are dropped.
    """

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
    ) -> Tensor:
        hidden = hidden.to(weight.dtype)
        # The loss is log(sum(exp(logits))) minus the target's logit. First the second part.
        wanted = weight[targets]
        loss = -((hidden * wanted).sum(1) + bias[targets])
        to_hidden = wanted.neg_()
        to_weight = torch.zeros_like(weight).index_add_(0, targets, hidden, alpha=-1)
        to_bias = -torch.bincount(targets, minlength=len(bias)).to(bias.dtype)

        runs: Any = max(1, -(-len(hidden) // TILE_ROWS))  # of equal size
        # The logits are in bits, since `exp2` is several times as fast as `exp`.
        scaled, bias = hidden / math.log(2), bias / math.log(2)
        if in_bf16(hidden):
            scaled, weight, bias = (each.bfloat16() for each in (scaled, weight, bias))
            runs = list(range(TILE_ROWS, len(hidden), TILE_ROWS))  # all but one of a known size
        blocks = -(-len(bias) // TILE_TOKENS)
        weights, biases, to_weights, to_biases = (
            each.tensor_split(blocks) for each in (weight, bias, to_weight, to_bias)
        )
        parts = (each.tensor_split(runs) for each in (hidden, scaled, to_hidden, loss))
        for rows, scaled_rows, to_rows, row_loss in zip(*parts, strict=True):
            tiles, tops, sums = [], [], []
            for block in range(blocks):
                tile = project(scaled_rows, weights[block], biases[block])  # (rows, tokens)
                tops.append(tile.amax(1, keepdim=True))
                tiles.append(tile.sub_(tops[-1]).exp2_())
                sums.append(tile.sum(1, keepdim=True))
            peaks = torch.stack(tops).to(loss.dtype) * math.log(2)  # (blocks, rows, 1)
            total = (torch.stack(sums).to(loss.dtype).log_() + peaks).logsumexp(0)
            row_loss += total[:, 0]
            scales = (peaks - total).exp_()  # a tile times its scale would be the probabilities
            for block, (tile, scale) in enumerate(zip(tiles, scales, strict=True)):
                to_rows.addcmul_(project(tile, weights[block].T), scale)
                add_outer(to_weights[block], tile, rows * scale)
                if tile.dtype is scale.dtype:
                    to_biases[block].addmv_(tile.T, scale[:, 0])
                else:
                    add_outer(to_biases[block][None], scale, tile)
        context.gradients = to_hidden, to_weight, to_bias
        return loss.sum()

    @staticmethod
    def backward(context: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.gradients
        del context.gradients  # scaled in place, so they can be handed over only once
        return *(each.mul_(factor) for each in gradients), None
