"""The run's numbers: to its state, to the loggers, and to callbacks that monitor them."""

import math
import time
from statistics import fmean

import torch

from plait.console import say
from plait.engine.divergence import require_finite, require_some_steps
from plait.engine.module import Module
from plait.engine.utilisation import peak_rate

NAMES = ("lr", "grad_norm", "tokens", "tokens_per_second", "mfu", "skipped_steps")  # beside losses
SKIPS, SKIPS_UNDER_FP16 = 5, 25  # in a row, that end a run. fp16's scale takes some to settle.


class Logs:
    def __init__(self, module: Module) -> None:
        self.module, self.state = module, module.state
        self.restart_clock()

    def restart_clock(self) -> None:
        """Leave the time since the last log out of the training speed."""
        self.started_at = time.monotonic()

    def log_training(self) -> None:
        """Log the steps since the last call. This waits for the device."""
        module, state = self.module, self.state
        if not module.pending:
            return
        norms, losses = module.take_steps()
        state.seconds += time.monotonic() - self.started_at
        self._count_skipped(norms)
        peak = peak_rate(module.world.device, module.trainer.precision) * module.world.size
        state.utilisation = state.tokens_per_second * module.token_work / peak
        values = dict(losses)
        if losses:
            require_finite(module, losses["loss"], "loss")
            state.losses.append([state.step, losses["loss"]])
            values["grad_norm"] = fmean(filter(math.isfinite, norms))
        values |= {
            "lr": max(group["lr"] for group in module.trainer.optimizers[0].param_groups),
            "tokens": state.tokens,
            "tokens_per_second": state.tokens_per_second,
            "mfu": state.utilisation,
            "skipped_steps": state.skipped,
        }
        self.restart_clock()
        self.log({f"train/{name}": value for name, value in values.items()})

    def _count_skipped(self, norms: list[float]) -> None:
        module, state = self.module, self.state
        has_scaler = getattr(module.trainer.precision_plugin, "scaler", None)
        for step, norm in enumerate(norms, state.step - len(norms) + 1):
            if math.isfinite(norm):
                state.skipped_in_a_row = 0
                continue
            state.skipped += 1
            state.skipped_in_a_row += 1
            require_some_steps(module, SKIPS_UNDER_FP16 if has_scaler else SKIPS)
            if not has_scaler:  # for which it is routine
                say(f"step {step:,}: skipped, since its gradient is not finite.")

    def log(self, values: dict[str, float]) -> None:
        trainer = self.module.trainer
        trainer.callback_metrics.update(
            {name: torch.tensor(float(each)) for name, each in values.items()}
        )
        for logger in trainer.loggers:
            logger.log_metrics(values, self.state.step)
            logger.save()  # or the CSV logger would keep its rows until the end
