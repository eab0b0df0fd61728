"""Temperature scaling (Guo et al., 2017), and the calibration error that it leaves."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

TEMPERATURES = 2 ** (torch.arange(-30, 31) / 12)  # those that are tried
BINS = 15


def softmax_records(logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Enough to score at any of the temperatures. All logits of all rows may not fit in memory."""
    logits = logits.float()
    return {
        "guesses": logits.argmax(1),
        "best_two": logits.topk(min(2, logits.shape[1])).values,
        "true_logit": logits.gather(1, targets[:, None])[:, 0],
        "totals": torch.stack([(logits / each).logsumexp(1) for each in TEMPERATURES.tolist()], 1),
    }


def _nearest(temperature: Tensor) -> int:
    return int((TEMPERATURES - temperature.item()).abs().argmin())


def probabilities(records: Mapping[str, Tensor], temperature: Tensor) -> tuple[Tensor, Tensor]:
    """Each guess's probability, and the logarithm of each target's."""
    place = _nearest(temperature)
    totals, heat = records["totals"][:, place].double(), TEMPERATURES[place]
    guessed = (records["best_two"][:, 0] / heat - totals).exp().clamp(max=1)
    return guessed, records["true_logit"] / heat - totals


def softmax_temperature(records: Mapping[str, Tensor]) -> Tensor:
    rows = len(records["totals"])
    # As if one more row had gone to the second guess, or a few right ones would bring certainty.
    wanted = records["true_logit"].double().sum() + records["best_two"][:, -1].double().mean()
    losses = records["totals"].double().sum(0) * (1 + 1 / rows) - wanted / TEMPERATURES
    return best_temperature(losses)


def best_temperature(losses: Tensor) -> Tensor:
    """From the summed loss at each of them, and a weak prior for 1."""
    return TEMPERATURES[(losses + TEMPERATURES.log().square() / 2).argmin()]


class Bin(NamedTuple):
    confidence: float
    accuracy: float
    answers: int


def reliability(confidence: Tensor, right: Tensor) -> list[Bin]:
    """The answers in each of equal stretches of confidence that has any."""
    numbers = (confidence.nan_to_num() * BINS).long().clamp(max=BINS - 1)
    return [
        Bin(confidence[own].mean().item(), right[own].double().mean().item(), int(own.sum()))
        for own in (numbers == each for each in numbers.unique())
    ]


def calibration_error(confidence: Tensor, right: Tensor) -> float | None:
    """The expected one: the mean gap between confidence and accuracy."""
    gaps = [n.answers * abs(n.confidence - n.accuracy) for n in reliability(confidence, right)]
    return sum(gaps) / len(right) if gaps else None
