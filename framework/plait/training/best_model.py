"""model/, which is only ever replaced by a model that scored better on the same rows."""

import math
from typing import Any

import pytorch_lightning as pl

from plait.data.examples import Examples
from plait.errors import require
from plait.files import read_json
from plait.model.folder import load_weights, save_model
from plait.model.weights import portable
from plait.training.module import Module
from plait.training.scoring import score


class BestModel(pl.Callback):
    """It runs before a user's callbacks, which may swap other weights in just to be scored."""

    def __init__(self, module: Module, examples: Examples) -> None:
        self.module, self.examples, self.path = module, examples, module.folder.model
        self.monitor = module.config.monitor or "loss"
        self.minimise = self.monitor.endswith(module.model.task.minimised)
        self.to_beat: list[float] | None = None  # the standing of what is in model/
        self.is_latest = False  # model/ holds what the latest validation scored

    def standing(self, metrics: dict[str, Any]) -> list[float]:
        """Higher is better: the monitored metric, then minus the loss."""
        value, loss = metrics.get(self.monitor), metrics["loss"]
        sign = -1 if self.minimise else 1
        return [
            -math.inf if value is None else sign * value,
            -math.inf if loss is None else -loss,
        ]

    def on_train_start(self, trainer: pl.Trainer, _: Any) -> None:
        """Score the model that an earlier start left.

        The checkpoint's record of it will not do: the model is newer if a crash fell between the
        two writes, and the rows that are scored may have changed with the settings.
        """
        module, config, state = self.module, self.module.config, self.module.state
        if not self.path.exists():
            return
        model, own = module.model, portable(module.model.state_dict())
        require(
            read_json(self.path / "model.json").get("labels") == list(model.blueprint.labels),
            f"{self.path} holds a model with other labels than this data's. Name another run_dir.",
        )
        saved_at = load_weights(model, self.path)
        with trainer.precision_plugin.forward_context():
            metrics = score(
                model, self.examples, module.world, config, config.trainer.limit_val_batches
            )
        model.train().load_state_dict(own)
        self.to_beat = self.standing(metrics)
        if saved_at <= state.step:  # otherwise the run has yet to get there again
            state.best = self.to_beat

    def on_validation_epoch_end(self, trainer: pl.Trainer, _: Any) -> None:
        module = self.module
        metrics = module.finish_validation()
        if trainer.sanity_checking:
            return
        standing = self.standing(metrics)
        better = self.to_beat is None or standing > self.to_beat
        self.is_latest = better and metrics["loss"] is not None
        if self.is_latest:
            self.to_beat = standing
            if module.world.rank == 0:
                save_model(module.model, self.path, module.state.step)
