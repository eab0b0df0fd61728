"""The run's numbers: to its state, to the loggers, and to callbacks that monitor them."""

import time

import torch

from plait.engine.divergence import require_finite
from plait.engine.module import Module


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
        losses = module.take_losses()
        loss = losses["loss"]
        require_finite(module, loss, "loss")
        state.seconds += time.monotonic() - self.started_at
        self.restart_clock()
        state.losses.append([state.step, loss])
        rate = max(group["lr"] for group in module.trainer.optimizers[0].param_groups)
        values = losses | {"lr": rate, "tokens_per_second": state.tokens_per_second}
        self.log({f"train/{name}": value for name, value in values.items()})

    def log(self, values: dict[str, float]) -> None:
        trainer = self.module.trainer
        trainer.callback_metrics.update({name: torch.tensor(each) for name, each in values.items()})
        for logger in trainer.loggers:
            logger.log_metrics(values, self.state.step)
            logger.save()  # or the CSV logger would keep its rows until the end
