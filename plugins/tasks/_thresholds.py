"""The probability from which each of several labels is given."""

import itertools

import torch
from torch import Tensor

THRESHOLDS = torch.arange(1, 50) / 50  # those that are tried
LEAST_SUPPORT = 10  # validation rows with a label, below which its threshold would be luck
ROUNDS = 2  # of moving each label's threshold


def choose_thresholds(scores: Tensor, targets: Tensor) -> Tensor:
    """Thresholds that raise the sum of the micro and the macro F1 on these rows.

    All labels start at the one that is best for the micro F1. Then each that has enough rows moves
    in turn. A label's own best F1 will not do: for one that is badly learned, it floods the rest.
    """
    tried = THRESHOLDS[(THRESHOLDS - 0.5).abs().argsort(stable=True)]  # a tie goes towards 0.5
    present = targets.sum(0).double()
    right = torch.stack([((scores >= each) & targets).sum(0) for each in tried], 1).double()
    # (labels, thresholds): the denominator of each F1
    weighed = torch.stack([(scores >= each).sum(0) for each in tried], 1) + present[:, None]
    shared = (right.sum(0) / weighed.sum(0)).argmax() if present.sum() >= LEAST_SUPPORT else 0
    chosen = torch.full((len(present),), int(shared))
    all_right, all_weighed = right[:, shared].sum(), weighed[:, shared].sum()
    movable = (present >= LEAST_SUPPORT).nonzero()[:, 0].tolist()
    for _, label in itertools.product(range(ROUNDS), movable):
        rights = all_right - right[label, chosen[label]] + right[label]
        weighs = all_weighed - weighed[label, chosen[label]] + weighed[label]
        own_part = right[label] / weighed[label] / present.count_nonzero()
        chosen[label] = (rights / weighs + own_part).argmax()
        all_right, all_weighed = rights[chosen[label]], weighs[chosen[label]]
    return tried[chosen]
