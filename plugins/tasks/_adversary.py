"""Adversarial training (Miyato et al., 2017): each row is learned where it is hardest."""

from collections.abc import Callable

import torch
from torch import Tensor

from plait import Encoder, Tokens, Transformer

LOSS_SCALE = 256  # only the gradient's direction counts, and in float16 a small one would vanish


def takes_shift(encoder: type[Encoder]) -> bool:
    return encoder.forward is Transformer.forward


def worst_vectors(
    encoder: Encoder, tokens: Tokens, share: float, losses_of: Callable[[Tensor], Tensor]
) -> Tensor:
    """`pooled_output`, with each row's embeddings moved by up to this share of their length.

    They move along the gradient of `losses_of(pooled_output)`, each row's cross-entropy, which
    takes one more pass to find. A row moves only as far as the model is sure of it: a model that
    could get no row right against the adversary would learn to ignore its input.
    """
    size = len(tokens.real), encoder.hidden_size
    shift = torch.zeros(size, device=tokens.ids.device, requires_grad=True)
    losses = losses_of(encoder(tokens, shift=shift).pooled_output)
    (gradient,) = torch.autograd.grad(losses.sum() * LOSS_SCALE, shift)
    gradient = gradient.nan_to_num(0, 0, 0)
    squares = tokens.unpack(gradient.square().mean(1, keepdim=True))
    factors = share * losses.detach().neg().exp()[:, None] / (tokens.mean(squares).sqrt() + 1e-20)
    shift = gradient * factors[tokens.real // tokens.ids.shape[1]]
    pooled: Tensor = encoder(tokens, shift=shift).pooled_output
    return pooled
