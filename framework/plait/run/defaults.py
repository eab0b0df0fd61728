"""The settings that Plait chooses where the user has not."""

import math
from dataclasses import replace

from plait.config.plugin_keys import optim_plugins
from plait.config.schema import Config, TokenizerConfig
from plait.contract.registry import tasks
from plait.contract.task import Defaults
from plait.data.corpus import uses_sample
from plait.model.model import Model

SAMPLE_VOCABULARY = 4096
SAMPLE_EPOCHS = 2  # a few minutes on two cores
MOST_EPOCHS = 20
MOST_STEPS_BETWEEN_VALIDATIONS = 5000
HEAD_RATE = 3e-3  # under a frozen encoder


def _of_task(config: Config) -> Defaults:
    return tasks[config.task["name"]].defaults(config.is_pretrained)


def choose_length(config: Config, most: int | None = None) -> int:
    usual = _of_task(config).max_length
    return config.data.max_length or min(usual, most or usual)


def choose_tokenizer(config: Config) -> TokenizerConfig:
    options = config.tokenizer
    is_learned = options.path is None and not config.is_pretrained
    if is_learned and uses_sample(config.data) and options.name != "word":
        return replace(options, vocab_size=options.vocab_size or SAMPLE_VOCABULARY)
    return options


def choose_epochs(config: Config, epoch: int) -> int | None:
    """The usual number, or more if that would be too few steps to learn in."""
    if config.trainer.max_steps or config.trainer.max_epochs:
        return config.trainer.max_epochs
    if uses_sample(config.data):
        return 1 if config.is_pretrained else SAMPLE_EPOCHS
    defaults = _of_task(config)
    return max(defaults.epochs, min(MOST_EPOCHS, math.ceil(defaults.least_steps / epoch)))


def count_steps(config: Config, epochs: int | None, epoch: int) -> int:
    limits = [config.trainer.max_steps, epochs and epochs * epoch]
    return 1 if config.trainer.fast_dev_run else min(filter(None, limits))


def choose_rate(config: Config, model: Model) -> float:
    if config.optim.lr is not None:
        return config.optim.lr
    pretrained = config.is_pretrained
    rate = optim_plugins(config.optim)[0].learning_rate(pretrained)
    if rate is None and config.optim.freeze_encoder:
        rate = HEAD_RATE
    if rate is None:
        rate = model.encoder.learning_rate(pretrained) * _of_task(config).rate_factor
        rate *= model.adapter.rate_factor if model.adapter else 1
    return float(f"{rate:.2g}")


def choose_interval(config: Config, steps: int, epoch: int) -> int | None:
    """The steps between validations, unless the user has given them in epochs."""
    given = config.trainer.val_check_interval
    if isinstance(given, float):
        return max(1, round(given * epoch))
    if given is not None or config.trainer.check_val_every_n_epoch is not None:
        return given  # type: ignore[no-any-return]
    # After each epoch; but at least 3 times in a run, and at most 20 unless it is long.
    usual = epoch * math.ceil(steps / epoch / 20) if steps >= 3 * epoch else math.ceil(steps / 4)
    return min(max(usual, min(epoch, 50)), MOST_STEPS_BETWEEN_VALIDATIONS)
