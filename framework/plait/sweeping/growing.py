"""Telling a grid that has gained values from another sweep altogether."""

import itertools
from typing import Any, NamedTuple

from optuna.distributions import CategoricalDistribution, json_to_distribution

from plait.config.schema import Config, as_dict, with_values
from plait.contract.registry import encoders
from plait.contract.structure import flatten
from plait.errors import PlaitError
from plait.sweeping.space import Space, first_sound

FREE_KEYS = ("run_dir", "sweep.trials", "sweep.parallel")
MOST_TRIED = 200  # combinations of the new keys' values


class Growth(NamedTuple):
    settings: dict[str, Any]  # what the command gives over the saved space
    implied: dict[str, str]  # for each key that is newly swept, the value that it had until now


def settings_of(config: Config, data_version: int) -> dict[str, Any]:
    """What a study records of a trial's config. One of format version 1 has its usual pooler."""
    if data_version == 1 and not config.is_pretrained:
        config = with_values(config, {"encoder": encoders.complete(config.encoder)})
    return {key: each for key, each in flatten(as_dict(config)).items() if key not in FREE_KEYS}


def grown_from(saved: dict[str, Any], space: Space) -> Growth | None:
    """None unless `space` is a grid that holds every point of the study that was `saved`."""
    if space.config.sweep.name != "grid":
        return None
    before = {key: json_to_distribution(each) for key, each in saved["space"].items()}
    for key, each in before.items():
        if not _choices(each) or not set(_choices(each)) <= set(
            _choices(space.dimensions.get(key))
        ):
            return None
    added = {key: _choices(each) for key, each in space.dimensions.items() if key not in before}
    for values in itertools.islice(itertools.product(*added.values()), MOST_TRIED):
        implied = dict(zip(added, values, strict=True))
        try:
            config = first_sound(
                space.base.plus(*(f"{key}={n}" for key, n in implied.items())), before
            )
        except PlaitError:  # these values fit only some of the new points
            continue
        settings = settings_of(config, saved.get("data_version", 1))
        if not added or all(settings.get(key) == n for key, n in saved["settings"].items()):
            return Growth(settings, implied)
    return None


def _choices(dimension: object) -> list[Any]:
    return list(dimension.choices) if isinstance(dimension, CategoricalDistribution) else []
