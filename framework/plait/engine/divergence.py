"""Telling a run that has diverged from one that has not."""

import math
from typing import Any, NoReturn

from plait.engine.module import Module
from plait.errors import RunFailed, counted

FAR, ABSURD = 1.5, 10  # times the loss of a model that has learned nothing


def require_finite(module: Module, value: float | None, name: str) -> None:
    if value is None or not math.isfinite(value):
        _fail(module, f"The {name} is not finite at step {module.state.step:,}", "last good")


def require_some_steps(module: Module, limit: int) -> None:
    """Refuse to go on after so many skipped steps in a row, or to end with no other."""
    skipped = module.state.skipped_in_a_row
    if skipped >= min(limit, module.steps):
        reason = f"The gradient is not finite for {counted(skipped, 'step')} in a row"
        _fail(module, f"{reason}, by step {module.state.step:,}", "last good")


def require_near_baseline(module: Module, validation: dict[str, Any]) -> None:
    """Refuse to call a run a success if it ends far worse than knowing nothing.

    A model that has only overfitted has a high validation loss too, but a low training loss.
    """
    state, baseline = module.state, validation.get("baseline_loss")
    pretrained = module.config.is_pretrained
    weights = module.model.task.loss_weights
    is_same_loss = weights(0.0) == weights(1.0)
    if state.first_loss is None or (baseline is None and pretrained) or not is_same_loss:
        return
    # A new model may start above the baseline, and a short run may not get far from there.
    ignorant = max(baseline or 0, state.first_loss)
    loss, training_loss = validation["loss"], state.losses[-1][1]
    if ignorant > 0 and (min(loss, training_loss) > FAR * ignorant or loss > ABSURD * ignorant):
        reason = (
            f"The validation loss ends at {loss:.4g}, where a model that has learned nothing "
            f"scores {baseline or state.first_loss:.4g}"
        )
        _fail(module, reason, "best")


def _fail(module: Module, reason: str, kind: str) -> NoReturn:
    model = module.folder.model
    kept = f"The {kind} model is in {model}." if model.exists() else "No model was saved."
    raise RunFailed(
        f"{reason}: training diverged. {kept} Try an optim.lr below {module.config.optim.lr:g}, "
        "or a longer optim.warmup."
    )
