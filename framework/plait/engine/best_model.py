"""model/, which is only ever replaced by a model that scored better on the same rows."""

import math
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import WeightAveraging

from plait.console import say
from plait.contract.task import is_minimised
from plait.data.examples import Examples
from plait.engine.module import Module
from plait.engine.scoring import score
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.model.folder import load_weights, save_model
from plait.model.weights import portable
from plait.speed import release_freed_memory


class BestModel(pl.Callback):
    """It runs before a user's callbacks, which may swap other weights in just to be scored."""

    def __init__(self, module: Module, examples: Mapping[str, Examples]) -> None:
        self.module, self.examples, self.path = module, examples, module.folder.model
        self.monitor = module.monitor
        self.minimise = is_minimised(module.model.task, self.monitor)
        self.to_beat: list[float] | None = None  # the standing of what is in model/
        # A model that was chosen on other rows is not given up for one that is lucky on a few.
        self.to_beat_on_all: list[float] | None = None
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
        is_continued = self.path.exists()
        self.module.world.gather(None)  # everyone has looked before anyone saves
        if self.module.model.task.scores_start and self.module.state.step == 0:
            self._score_start(may_keep=not is_continued)
        if is_continued:
            self._score_saved()

    def _score_start(self, may_keep: bool) -> None:
        """A pretrained model goes to model/ as it is, so that no run leaves a worse one."""
        module, config, state = self.module, self.module.config, self.module.state
        scores = self._metrics("validation")
        require(
            scores.get(self.monitor) is not None,
            f"The validation data gives no {self.monitor}, so no model could be chosen. "
            + " ".join(module.model.task.remarks(scores)),
        )
        state.start = {"validation": scores}
        if "test" in self.examples and config.score_test:
            state.start["test"] = self._metrics("test")
        say(f"before training: validation {self.monitor} {scores[self.monitor]:.4f}")
        if config.is_pretrained and may_keep:
            limit = config.trainer.limit_val_batches
            self.to_beat = self.standing(scores) if limit is None else self._scored(limit)
            state.best = self.to_beat
            if module.world.rank == 0:
                self._save()
        module.model.train()

    def _score_saved(self) -> None:
        """Score the model that an earlier start left.

        The checkpoint's record of it will not do: the model is newer if a crash fell between the
        two writes, and the rows that are scored may have changed with the settings.
        """
        module, state = self.module, self.module.state
        model, own = module.model, portable(module.model.state_dict())
        require(
            read_json(self.path / "model.json").get("labels") == list(model.blueprint.labels),
            f"{self.path} holds a model with other labels than this data's. Name another run_dir.",
        )
        try:
            saved_at = load_weights(model, self.path)
        except PlaitError as error:
            raise PlaitError(f"{error} Or delete {self.path}, and go on without it.") from None
        limit = module.config.trainer.limit_val_batches
        self.to_beat = self._scored(limit)
        if limit is not None and any(each != limit for each in state.limits):
            self.to_beat_on_all = self._scored(None)
        model.train().load_state_dict(own)
        if saved_at <= state.step:  # otherwise the run has yet to get there again
            state.best = self.to_beat

    def _scored(self, limit: int | float | None) -> list[float]:
        return self.standing(self._metrics("validation", limit))

    def _metrics(self, split: str, limit: int | float | None = None) -> dict[str, Any]:
        module, examples = self.module, self.examples[split]
        with module.trainer.precision_plugin.forward_context():
            return score(module.model, examples, module.world, module.config, limit).metrics

    def on_validation_epoch_start(self, trainer: Any, _: Any) -> None:
        """Until its first update an average is the untrained model. Have it be the present one."""
        for each in trainer.callbacks:
            average = each._average_model if isinstance(each, WeightAveraging) else None
            if average is not None and average.n_averaged == 0:
                average.module.load_state_dict(self.module.state_dict())

    def on_validation_epoch_end(self, trainer: pl.Trainer, _: Any) -> None:
        module = self.module
        metrics = module.finish_validation()
        if trainer.sanity_checking:
            return
        standing = self.standing(metrics)
        better = metrics["loss"] is not None and (self.to_beat is None or standing > self.to_beat)
        if better and self.to_beat_on_all is not None:
            on_all = self._scored(None)
            better = on_all > self.to_beat_on_all
            self.to_beat_on_all = max(on_all, self.to_beat_on_all)
        self.is_latest = better
        if better:
            self.to_beat = standing
            if module.world.rank == 0:
                self._save()

    def _save(self) -> None:
        model = self.module.model
        if model.adapter:  # merging it makes a copy of most of the encoder
            release_freed_memory()
        save_model(model, self.path, self.module.state.step)
        if model.adapter:
            release_freed_memory()
