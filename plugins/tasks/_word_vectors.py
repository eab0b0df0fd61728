"""First token embeddings from counts: tokens that have like neighbours start near each other.

A masked model would take millions of tokens to find that out, one masked token at a time.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

LEAST_TOKENS = 100_000  # below which the counts are mostly chance
MOST_TYPES, CONTEXTS, RANK = 32_768, 512, 96
NEIGHBOURS = {-2: 0.6, -1: 1.0, 1: 1.0, 2: 0.6}  # each place, and its weight
KEPT = 0.3  # of the random weights, so that no two tokens start alike


def start_from_counts(table: Tensor, ids: NDArray[np.int64], is_special: NDArray[np.bool_]) -> None:
    """Replace the rows of the ordinary tokens that stand in `ids`. Their size stays."""
    if len(ids) < LEAST_TOKENS:
        return
    counts = np.bincount(ids, minlength=len(table))
    common = np.argsort(-counts, kind="stable")[: min(MOST_TYPES, np.count_nonzero(counts))]
    profiles = _profiles(ids, common, len(table))
    left, sizes, right = torch.svd_lowrank(profiles, min(RANK, *profiles.shape), niter=3)
    # By way of `right`, so that the result does not rest on the signs that the library chose.
    vectors = (left * sizes.sqrt()) @ (right.T @ torch.randn(len(right), table.shape[1]))
    vectors = F.normalize(vectors, dim=1) * table.norm(dim=1).mean()
    ordinary = ~is_special[common]
    rows = torch.from_numpy(common[ordinary])
    table[rows] = KEPT * table[rows] + (1 - KEPT**2) ** 0.5 * vectors[ordinary].to(table.dtype)


def _profiles(ids: NDArray[np.int64], common: NDArray[np.int64], vocab_size: int) -> Tensor:
    """(common tokens, places * contexts): how much likelier than chance each neighbour is."""
    types, contexts = len(common), min(CONTEXTS, len(common))
    ranks = np.full(vocab_size, types)
    ranks[common] = np.arange(types)
    ranked = ranks[ids]
    profiles = torch.empty(types, len(NEIGHBOURS), contexts)
    for place, (offset, weight) in enumerate(NEIGHBOURS.items()):
        beside = np.roll(ranked, -offset)
        pairs = (ranked * contexts + beside)[(ranked < types) & (beside < contexts)]
        seen = torch.from_numpy(np.bincount(pairs, minlength=types * contexts)).float()
        seen = seen.view(types, contexts)
        by_chance = seen.sum(1, keepdim=True) * (seen.sum(0) / seen.sum())
        profiles[:, place] = weight * (seen.log1p_() - by_chance.log1p_())
    unit = F.normalize(profiles.flatten(1), dim=1)
    return unit.sub_(unit.mean(0))
