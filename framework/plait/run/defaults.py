"""The settings that are chosen once the data and the model are known."""

import math

from plait.config.schema import Config
from plait.contract.registry import PRETRAINED
from plait.contract.rows import Target
from plait.data.corpus import uses_sample
from plait.model.model import Model

MAX_LENGTH = 128
SAMPLE_VOCABULARY = 4096
SAMPLE_EPOCHS = 2  # a few minutes on two cores
MOST_EPOCHS = 20
MOST_STEPS_BETWEEN_VALIDATIONS = 5000


def settle(config: Config, model: Model, steps_per_epoch: int | None) -> int:
    """Fill in the length, the rate and the validation interval. Returns the run's steps."""
    trainer, pretrained = config.trainer, config.encoder["name"] == PRETRAINED
    epoch = steps_per_epoch or trainer.max_steps or 1  # a stream counts as one epoch
    if trainer.max_steps is None and trainer.max_epochs is None:
        trainer.max_epochs = _epochs(config, model.task.target, epoch, pretrained)
    limits = [trainer.max_steps, trainer.max_epochs and trainer.max_epochs * epoch]
    steps = 1 if trainer.fast_dev_run else min(filter(None, limits))
    if config.optim.lr is None:
        config.optim.lr = float(f"{_rate(config, model, pretrained):.2g}")
    if isinstance(trainer.val_check_interval, float):
        trainer.val_check_interval = max(1, round(trainer.val_check_interval * epoch))
    elif trainer.val_check_interval is None and trainer.check_val_every_n_epoch is None:
        # After each epoch; but at least 3 times in a run, and at most 20 unless it is long.
        usual = (
            epoch * math.ceil(steps / epoch / 20) if steps >= 3 * epoch else math.ceil(steps / 4)
        )
        trainer.val_check_interval = min(max(usual, min(epoch, 50)), MOST_STEPS_BETWEEN_VALIDATIONS)
    config.monitor = config.monitor or model.task.objective
    return int(steps)


def _epochs(config: Config, target: Target, steps_per_epoch: int, pretrained: bool) -> int:
    """Whole epochs: the usual number, or more if that would be too few steps to learn in."""
    if uses_sample(config.data):
        return 1 if pretrained else SAMPLE_EPOCHS
    least, steps = (3, 300) if target is not Target.NONE else (1, 300 if pretrained else 3000)
    return min(MOST_EPOCHS, max(least, math.ceil(steps / steps_per_epoch)))


def _rate(config: Config, model: Model, pretrained: bool) -> float:
    if config.optim.name == "sgd":
        return 0.01 if pretrained else 0.1
    if config.optim.freeze_encoder:
        return 3e-3  # for the head alone
    rate = model.encoder.learning_rate(pretrained)
    # A few labels per row give noisier gradients than a target at many tokens.
    return rate if pretrained or model.task.target is Target.NONE else rate / 2
