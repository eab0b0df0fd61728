"""Which runs have scores that can be compared."""

import dataclasses
import re

from plait.config.schema import Config
from plait.config.structure import flatten
from plait.contract.task import Task
from plait.data.cache import digest

_SHAPES_TOKENS = re.compile(r"tokenizer(\..*)?|encoder\.path|data\.train")


def _scoring_keys(config: Config, task: Task | type[Task]) -> list[str]:
    """The settings that choose what is scored. The seed is not one: it only draws a sample."""
    keys = ["monitor", "data.hub", "data.subset", "data.sheet", "data.validation"]
    keys += ["data.train", "data.holdout"] * (config.data.validation is None)
    keys += ["data.text", "data.text_pair"] if task.scores_tokens else ["data.label"]
    return [*keys, "trainer.limit_val_batches", *(f"task.{key}" for key in task.scoring_options)]


def changes_scale(key: str, config: Config, task: type[Task]) -> bool:
    """Whether runs that differ in `key` may have scores that cannot be compared."""
    changes_tokens = task.scores_tokens and _SHAPES_TOKENS.fullmatch(key)
    return key == "task" or key in _scoring_keys(config, task) or bool(changes_tokens)


def yardstick(config: Config, task: Task) -> str:
    """Equal for runs whose monitored scores can be compared."""
    settings = flatten(dataclasses.asdict(config))
    settings |= {f"task.{key}": value for key, value in config.task.items()}  # dicts stay whole
    chosen = [settings[key] for key in _scoring_keys(config, task)]
    return digest(task.name, chosen, task.scores_tokens and task.tokenizer.fingerprint)
