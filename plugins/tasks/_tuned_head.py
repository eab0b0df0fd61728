"""A linear head that starts from a solution, and ends with calibrated probabilities."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from plait import Encoder, LinearHead

PRIOR_VARIANCE = 10.0  # of a logit, before any row is seen
BIAS_VARIANCE = 100.0  # wide, yet it bounds the bias of a label that the sample lacks
MOST_NUMBERS = 30_000_000  # in the vectors and their logits, which the solver holds all at once
MOST_ITERATIONS = 25
TRUSTS, FOLDS = (1.0, 0.7, 0.5, 0.3, 0.2, 0.1), 3
AMPLE_ROWS = 30  # for each unit of the vectors, from which a solution is trusted whole

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets, summed


class TunedHead(LinearHead):
    input_mean: Tensor  # most of a pretrained encoder's vector is the same for every text
    input_scale: Tensor  # of what is left
    temperature: Tensor  # by which the logits are divided, to calibrate them

    def __init__(self, encoder: Encoder, task: str, outputs: int) -> None:
        super().__init__(encoder, task, outputs)
        self.register_buffer("input_mean", torch.zeros(encoder.hidden_size))
        self.register_buffer("input_scale", torch.ones(()))
        self.register_buffer("temperature", torch.ones(()))

    def features(self, hidden: Tensor) -> Tensor:
        return (super().features(hidden) - self.input_mean) * self.input_scale

    def forward(self, hidden: Tensor, calibrated: bool = True) -> Tensor:
        logits = super().forward(hidden)
        return logits / self.temperature if calibrated else logits

    def folded(self) -> dict[str, Tensor]:
        """The parameters of a plain LinearHead that gives the same calibrated logits."""
        weight, bias = self.output.weight.double() * self.input_scale, self.output.bias.double()
        bias = bias - weight @ self.input_mean.double()
        return dict(self.named_parameters()) | {
            "output.weight": (weight / self.temperature).to(self.prior.dtype),
            "output.bias": (bias / self.temperature).to(self.prior.dtype),
        }

    @torch.no_grad()
    def solve(self, features: Tensor, targets: Tensor, loss: Loss, known: Sequence[bool]) -> None:
        """Fit `output` to frozen `features`, but for the outputs that are `known`.

        From random weights, the first steps would push the encoder in random directions. The more
        outputs there are, the smaller the inputs are made. The weights are then larger, so the
        optimiser's steps disturb the solution less.
        """
        layer, is_known = self.output, torch.tensor(known)
        stride = 1 + len(features) * sum(layer.weight.shape) // MOST_NUMBERS
        vectors, targets = features[::stride].cpu().double(), targets[::stride].cpu()
        if is_known.all() or vectors.std(0, correction=0).max() < 1e-6:
            return
        if not is_known.any():
            mean = vectors.mean(0)
            scale = ((vectors - mean).square().mean() * max(1, len(known) / 2)).rsqrt()
            vectors = (vectors - mean) * scale
            self.input_mean.copy_(mean)
            self.input_scale.copy_(scale)
        weight, bias = layer.weight.cpu().double(), layer.bias.cpu().double()
        fixed = (vectors @ weight.T + bias) * is_known
        weight[~is_known], bias[~is_known] = _minimise(
            vectors, ~is_known, lambda logits: loss(logits + fixed, targets)
        )
        if not is_known.any():
            weight *= _trust(vectors, targets, loss, len(known))
        layer.weight.copy_(weight)
        layer.bias.copy_(bias)


def untuned(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """For a head that was saved without them: the buffers that change nothing."""
    width = tensors["output.weight"].shape[1] if "output.weight" in tensors else 0
    ones = {name: torch.ones(()) for name in ("input_scale", "temperature")}
    return ones | {"input_mean": torch.zeros(width)} | tensors


def _trust(vectors: Tensor, targets: Tensor, loss: Loss, outputs: int) -> float:
    """The share of a solution that holds on other rows.

    One that has only learned its rows by heart would lead the encoder to do the same.
    """
    if not FOLDS * 2 <= len(vectors) < AMPLE_ROWS * vectors.shape[1]:
        return 1.0
    losses, every = torch.zeros(len(TRUSTS)), torch.ones(outputs, dtype=torch.bool)
    for fold in range(FOLDS):
        held = torch.arange(len(vectors)) % FOLDS == fold
        weight, bias = _minimise(vectors[~held], every, partial(_of, loss, targets[~held]))
        logits = vectors[held] @ weight.T
        losses += torch.stack([loss(logits * each + bias, targets[held]) for each in TRUSTS])
    return TRUSTS[int(losses.argmin())]


def _of(loss: Loss, targets: Tensor, logits: Tensor) -> Tensor:
    return loss(logits, targets)


def _minimise(
    vectors: Tensor, free: Tensor, loss: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The weights and biases of the `free` outputs, under a Gaussian prior."""
    count, width = vectors.shape
    mean = vectors.mean(0)
    centred = vectors - mean
    penalty = centred.square().sum(1).mean() / PRIOR_VARIANCE
    # L-BFGS needs far fewer iterations once the directions have like curvatures.
    spreads, axes = torch.linalg.eigh(centred.T @ centred / len(free))
    basis = axes * (count / len(free) / (spreads + penalty)).sqrt()
    whitened = centred @ basis
    slopes = vectors.new_zeros(width, len(free)).requires_grad_()
    offsets = vectors.new_zeros(len(free)).requires_grad_()
    squares = basis.square().sum(0)  # its columns are orthogonal
    solver = torch.optim.LBFGS(
        [slopes, offsets], max_iter=MOST_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solver.zero_grad()
        prior = penalty * squares @ slopes.square().sum(1) + offsets.square().sum() / BIAS_VARIANCE
        total: Tensor = (
            loss(torch.addmm(offsets * free, whitened, slopes * free)) + prior / 2
        ) / count
        total.backward()
        return total

    solver.step(objective)
    weight = (basis @ slopes.detach()).T[free]
    return weight, offsets.detach()[free] - weight @ mean
