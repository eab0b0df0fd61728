"""Setting each step's learning rate, and refusing a callback whose own would be overwritten."""

from typing import Any

import pytorch_lightning as pl

from plait.config.plugin_keys import optim_plugins
from plait.engine.optim import rate_share
from plait.errors import require


class RateSchedule(pl.Callback):
    """It runs before a user's callbacks, so those that watch the rate see the step's own."""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.groups = trainer.optimizers[0].param_groups
        _, self.schedule = optim_plugins(module.config.optim)
        resumed = module.state.step > 0
        self.expected = self._rates() if resumed else [module.config.optim.lr] * len(self.groups)
        self.on_train_batch_start(trainer, module)

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self._require_unchanged()
        options = module.config.optim
        rate = options.lr * rate_share(self.schedule, options.warmup, module.state, module.steps)
        for group in self.groups:
            group["lr"] = rate * group["scale"]
        self.expected = self._rates()

    def on_before_optimizer_step(self, *_: Any) -> None:
        self._require_unchanged()

    def on_train_batch_end(self, *_: Any) -> None:
        self.expected = self._rates()  # a rate set just before the optimiser's step was used

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.groups]

    def _require_unchanged(self) -> None:
        require(
            self._rates() == self.expected,
            "A callback changed the learning rate, which Plait sets anew for each step. Use "
            "optim.lr, optim.warmup and optim.schedule, or set each step's rate in the callback's "
            "on_before_optimizer_step.",
        )
