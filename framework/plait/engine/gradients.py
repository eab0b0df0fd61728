"""What is done to a step's gradient: it is measured, clipped, or dropped if it is not finite."""

from typing import Any

import torch
from torch import Tensor


def clip_or_drop(optimizer: Any, clip: float | None, scaler: Any) -> Tensor:
    """Returns its norm before clipping. `scaler` is fp16's, which drops a step by itself."""
    is_fused = getattr(optimizer, "_step_supports_amp_scaling", False)
    if scaler and is_fused:
        scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimiser: too late
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    gradients = [each.grad for each in parameters if each.grad is not None]
    foreach = parameters[0].device.type != "mps"
    norm = torch.nn.utils.get_total_norm(gradients, foreach=foreach).to(parameters[0].device)
    if clip and not (norm.is_cpu and norm <= clip - 1e-6):  # or each would be multiplied by 1
        torch.nn.utils.clip_grads_with_norm_(parameters, clip, norm, foreach)
    if scaler:
        return norm
    if is_fused and not norm.is_cpu:  # its kernel reads this, so that the host need not wait
        optimizer.found_inf = (~norm.isfinite()).float()
    elif not norm.isfinite():
        for parameter in parameters:
            parameter.grad = None  # an optimiser leaves these as they are, and their state too
    return norm
