"""Which runs have scores that can be compared."""

import re

from plait.config.schema import Config, as_dict
from plait.contract.registry import tasks
from plait.contract.structure import flatten
from plait.data.cache import digest

COMPARISON_VERSION = 3  # a study works out its older trials' anew
_CHOOSES_HELD_OUT = re.compile(r"data\.sources\.[^.]+\.(?!weight$).*")
_SHAPES_TOKENS = re.compile(r"tokenizer(\..*)?|encoder\.(path|revision)|data\.train")


def _scoring_keys(config: Config) -> list[str]:
    """The settings that choose what is scored. The seed is not one: it only draws a sample."""
    task = tasks[config.task["name"]]
    keys = ["monitor", "trainer.limit_val_batches"]
    keys += ["data.hub", "data.subset", "data.sheet", "data.validation", "data.streaming"]
    if config.data.validation is None:
        keys += ["data.train", "data.holdout"]
    targets = [name for name, each in task.fields.items() if each.is_target]
    inputs = [name for name in task.fields if name not in targets]
    keys += [f"data.{name}" for name in (inputs if task.scores_tokens else targets)]
    return keys + [key if "." in key else f"task.{key}" for key in task.scoring_options]


def changes_scale(key: str, config: Config) -> bool:
    """Whether runs that differ in `key` may have scores that cannot be compared."""
    changes_tokens = tasks[config.task["name"]].scores_tokens and _SHAPES_TOKENS.fullmatch(key)
    changes_rows = key in _scoring_keys(config) or _CHOOSES_HELD_OUT.fullmatch(key)
    return bool(key == "task" or changes_rows or changes_tokens)


def comparison_key(config: Config, tokenizer_fingerprint: str) -> str:
    """Equal for runs whose monitored scores can be compared."""
    task = tasks[config.task["name"]]
    settings = flatten(as_dict(config))
    settings |= {f"task.{key}": value for key, value in config.task.items()}  # dicts stay whole
    chosen = [settings[key] for key in _scoring_keys(config)]
    if config.data.validation is None:
        chosen += [n for key, n in settings.items() if _CHOOSES_HELD_OUT.fullmatch(key)]
    return digest(task.name, chosen, task.scores_tokens and tokenizer_fingerprint)
