"""The loss of a linear-chain CRF."""

import torch
from torch import Tensor


def crf_loss(scores: Tensor, tags: Tensor, real: Tensor, edges: Tensor, moves: Tensor) -> Tensor:
    """The summed negative log-likelihood of the true sequences (Lafferty et al., 2001).

    `scores` is (rows, words, tags); `tags` and the mask `real` are (rows, words). `edges`,
    (rows, 2), is 1 where a row starts its sentence, and where it ends it.
    """
    inner, starts, ends = (
        moves[:-1, :-1],
        edges[:, :1] * moves[-1, :-1],
        edges[:, 1:] * moves[:-1, -1],
    )
    last = tags.gather(1, real.sum(1, keepdim=True) - 1)
    true = (scores.gather(2, tags[..., None])[..., 0] * real).sum()
    true = true + (inner[tags[:, :-1], tags[:, 1:]] * real[:, 1:]).sum()
    true = true + starts.gather(1, tags[:, :1]).sum() + ends.gather(1, last).sum()

    first, *others = scores.unbind(1)
    totals = starts + first  # (rows, tags): of all sequences so far that end in each tag
    for word, is_real in zip(others, real[:, 1:, None].unbind(1), strict=True):
        totals = torch.where(is_real, (totals[..., None] + inner).logsumexp(1) + word, totals)
    return (totals + ends).logsumexp(1).sum() - true
