"""Telling a grid that has gained values from another sweep altogether."""

from typing import Any, NamedTuple

from optuna.distributions import CategoricalDistribution, json_to_distribution

from plait.config.schema import Config, as_dict
from plait.contract.structure import flatten
from plait.sweeping.space import Space, first_sound


class Growth(NamedTuple):
    config: Config  # what the command would give over the saved space, to compare with the saved
    implied: dict[str, str]  # for each key that is newly swept, the value that it had until now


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
    implied = {}
    for key, choices in added.items():
        for choice in choices:
            settings = flatten(as_dict(first_sound(space.base.plus(f"{key}={choice}"), before)))
            if key in saved["settings"] and settings.get(key) == saved["settings"][key]:
                implied[key] = choice
                break
        else:
            return None
    base = space.base.plus(*(f"{key}={choice}" for key, choice in implied.items()))
    return Growth(first_sound(base, before), implied)


def _choices(dimension: object) -> list[Any]:
    return list(dimension.choices) if isinstance(dimension, CategoricalDistribution) else []
