"""The keys of a config that plugins declare, checked and filled in with their defaults."""

from typing import Any

from plait.config.schema import DataConfig, OptimConfig
from plait.contract.encoder_spec import PRETRAINED
from plait.contract.optimizer import Optimizer, Schedule
from plait.contract.registry import (
    adapters,
    config_class,
    encoders,
    open_options,
    optimizers,
    schedules,
    tasks,
)
from plait.contract.structure import names_of
from plait.errors import PlaitError, require, suggest

SOURCE_KEYS = ("name", "path", "revision")  # of encoder=pretrained; the rest replace saved options


def field_names() -> list[str]:
    """Those of every task, since a command may not know its task until it opens a model."""
    return sorted({name for task in tasks.usable() for name in task.fields})


def refuse_unknown(section: str, keys: dict[str, Any], known: list[str]) -> None:
    for key in keys:
        if key not in known:
            nearest = suggest(f"{section}.{key}", [f"{section}.{each}" for each in known])
            raise PlaitError(f"There is no key {section}.{key}. {nearest}")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def encoder_options(values: dict[str, Any]) -> dict[str, Any]:
    require("name" in values, "No encoder is chosen. Add encoder=NAME.")
    if values["name"] != PRETRAINED:
        require(
            "path" not in values or "path" in names_of(config_class(encoders[values["name"]])),
            "encoder.path loads a saved model, so it needs encoder=pretrained too.",
        )
        unset = [key for key in open_options(encoders[values["name"]]) if values.get(key) is None]
        return encoders.complete(values) | dict.fromkeys(unset)
    known = list(SOURCE_KEYS)
    for each in encoders.usable():
        known += [key for key in each.adjustable_options + each.speed_options if key not in known]
    refuse_unknown("encoder", _given(values), known)
    source = {key: str(value) for key, value in _given(values).items() if key in SOURCE_KEYS}
    return dict.fromkeys(known) | _given(values) | source


def task_options(values: dict[str, Any]) -> dict[str, Any]:
    require("name" in values, "No task is chosen. Add task=NAME.")
    return tasks.complete(values)


def adapter_options(values: dict[str, Any]) -> dict[str, Any]:
    require(not values or "name" in values, "No adapter is chosen. Add adapter=NAME, such as lora.")
    return values and adapters.complete(values)


def chosen_columns(values: dict[str, Any], task: str) -> dict[str, Any]:
    fields = tasks[task].fields
    for name in fields:
        require(
            name not in names_of(DataConfig),
            f"The task {task} cannot call a field {name}, since data.{name} is a setting.",
        )
    refuse_unknown("data", _given(values), names_of(DataConfig) + field_names())
    return dict.fromkeys(fields) | {
        name: list(map(str, each)) if isinstance(each, list) else str(each)
        for name, each in _given(values).items()
    }


def optim_plugins(config: OptimConfig) -> tuple[Optimizer, Schedule]:
    def build(registry: Any, name: str) -> Any:
        own = names_of(config_class(registry[name]))
        values = {key: value for key, value in config.options.items() if key in own}
        plugin, options = registry.configure({"name": name, **values})
        return plugin(options)

    return build(optimizers, config.name), build(schedules, config.schedule)


def optim_options(config: OptimConfig) -> dict[str, Any]:
    optimizer, schedule = optim_plugins(config)
    options: dict[str, Any] = vars(optimizer.config) | vars(schedule.config)
    for key in names_of(OptimConfig):
        require(key not in options, f"optim.{key} is Plait's own, so no plugin can declare it.")
    for other in schedules.usable():
        for key in (config.options.keys() - options) & set(names_of(config_class(other))):
            raise PlaitError(f"optim.{key} needs optim.schedule={other.name}.")
    refuse_unknown("optim", config.options, names_of(OptimConfig) + list(options))
    return options
