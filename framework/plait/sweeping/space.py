"""The search space, read from Hydra's sweep syntax."""

import itertools
import math
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from plait.config import overrides as typed
from plait.config.compose import Request, compose, hydra_for
from plait.config.overrides import GROUPS
from plait.config.schema import Config
from plait.contract.structure import flatten
from plait.data.corpus import find_shards, reading_of
from plait.data.overlap import require_apart
from plait.engine.comparison import changes_scale
from plait.errors import PlaitError, require
from plait.run.resuming import resolve
from plait.run.start import check

GRID_LIMIT = 10_000
JOURNAL = "study.journal"


@dataclass
class Space:
    base: Request  # what all trials share
    dimensions: dict[str, BaseDistribution]  # a choice's values are written as on a command line
    config: Config  # of one possible trial, for the settings of the sweep itself

    def request(self, point: dict[str, Any]) -> Request:
        return self.base.plus(*(f"{key}={point[key]}" for key in self.dimensions))

    def grid(self) -> list[dict[str, Any]]:
        values = itertools.product(*map(_landmarks, self.dimensions.values()))
        return [dict(zip(self.dimensions, each, strict=True)) for each in values]


def read_space(request: Request) -> Space:
    """The space of a `-m` command line. Whatever is wrong with it is refused here."""
    require(not request.sets("resume"), "To continue a sweep, repeat its command with its run_dir.")
    pairs = [typed.split(each) for each in request.overrides if not each.startswith("~")]
    swept = {key: value for key, value in pairs if _dimension(request, key, value, False)}
    base = request.without(*swept)
    chosen = [
        f"{key}={_landmarks(found)[0]}"
        for key in swept
        if key in GROUPS and (found := _dimension(request, key, swept[key], False))
    ]
    settings = [
        each
        for each in base.overrides
        if typed.split(each)[0].partition(".")[0] in ("sweep", "experiment")
    ]
    options = compose(Request([*settings, *chosen], request.config_dir, request.config_name)).sweep
    for key, value in flatten(options.space).items():
        if not request.sets(key):  # the command line has the last word
            swept[key] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    dimensions = {
        key: _dimension(request, key, value, options.name != "grid")
        or CategoricalDistribution([value])
        for key, value in swept.items()
    }
    require(
        not any(key.startswith(("sweep", "hydra")) for key in dimensions),
        "A sweep's own settings cannot be swept.",
    )
    require(dimensions, "-m has nothing to sweep. Give several values, as in optim.lr=1e-4,3e-4.")
    space = Space(base, dimensions, first_sound(base, dimensions))
    if options.name == "grid":
        for key, each in dimensions.items():
            require(
                isinstance(each, CategoricalDistribution),
                f"A grid cannot cover the interval of {key}. List its values, or add sweep=tpe.",
            )
        size = math.prod(len(_landmarks(each)) for each in dimensions.values())
        require(
            size <= GRID_LIMIT,
            f"A grid of {size:,} trials is over the limit of {GRID_LIMIT:,}. Use sweep=tpe.",
        )
    run_dir = space.config.run_dir
    if not (run_dir and Path(run_dir, JOURNAL).expanduser().exists()):  # a saved study must open
        _require_true_scores(space)
    return space


def _require_true_scores(space: Space) -> None:
    config, data = space.config, space.config.data
    if data.hub is None and not data.sources:
        reading = reading_of(config)
        require_apart(find_shards(reading), reading)
    require("data.revision" not in space.dimensions, "Run a sweep for each data.revision.")
    for key in space.dimensions:
        require(
            config.sweep.name == "grid" or not changes_scale(key, config),
            f"Scores under different values of {key} are not comparable, so a search cannot "
            "choose between them. Use a grid, which ranks each apart.",
        )


def _dimension(request: Request, key: str, value: str, searching: bool) -> BaseDistribution | None:
    """None if `value` is a single value."""
    parsed = None if typed.TEXT_KEYS.fullmatch(key) else typed.parse(f"{key}={value}")
    if parsed is None:
        require(
            typed.TEXT_KEYS.fullmatch(key) or not re.match(r"\w+\(", value),
            f"Could not read {key}={value}. Ranges look like choice(16,32), range(1,4), "
            "interval(0,0.3) and tag(log,interval(1e-5,1e-2)).",
        )
        values = typed.alternatives(key, value)
        return CategoricalDistribution(values) if len(values) > 1 else None
    if not parsed.is_sweep_override():
        return None
    sweep = parsed.value()
    try:
        if isinstance(sweep, IntervalSweep):
            if isinstance(sweep.start, int) and isinstance(sweep.end, int):
                return IntDistribution(sweep.start, sweep.end, log="log" in sweep.tags)
            return FloatDistribution(sweep.start, sweep.end, log="log" in sweep.tags)  # type: ignore[arg-type]
        parsed.config_loader = (
            hydra_for(request).config_loader if value.startswith("glob(") else None
        )
        values = list(itertools.islice(parsed.sweep_string_iterator(), GRID_LIMIT + 1))
        require(
            0 < len(values) <= GRID_LIMIT,
            f"{key}={value} must hold from 1 to {GRID_LIMIT:,} values.",
        )
        if (
            searching
            and isinstance(sweep, RangeSweep)
            and isinstance(sweep.step, int)
            and isinstance(sweep.start, int)
        ):
            return IntDistribution(
                min(map(int, values)), max(map(int, values)), step=abs(sweep.step)
            )
        return CategoricalDistribution(list(dict.fromkeys(values)))
    except ValueError as error:
        raise PlaitError(f"{key}={value} is not a usable range: {error}") from None


def _landmarks(dimension: Any) -> list[Any]:
    """A choice's values, or the two ends of a range."""
    return list(getattr(dimension, "choices", None) or (dimension.low, dimension.high))


def first_sound(base: Request, dimensions: dict[str, BaseDistribution]) -> Config:
    """Refuse any value that fits no trial. One that fits only some will fail in the others."""
    landmarks = {key: _landmarks(each) for key, each in dimensions.items()}
    generator = random.Random(0)
    sound: list[tuple[dict[str, Any], Config]] = []
    for key, values in landmarks.items():
        for value in values if len(values) <= 20 else (values[0], values[-1]):
            if any(point[key] == value for point, _ in sound):
                continue
            drawn = [
                {name: generator.choice(each) for name, each in landmarks.items()}
                for _ in range(12)
            ]
            errors = []
            for point in {str(each | {key: value}): each | {key: value} for each in drawn}.values():
                try:
                    config = resolve(base.plus(*(f"{name}={n}" for name, n in point.items())))
                    check(config)
                except PlaitError as error:
                    errors.append(error)
                else:
                    sound.append((point, config))
                    break
            else:
                message = str(errors[0])
                if isinstance(dimensions[key], FloatDistribution) and "Integer" in message:
                    message += " For whole numbers, write int(interval(...))."
                raise PlaitError(message)
    return sound[0][1]
