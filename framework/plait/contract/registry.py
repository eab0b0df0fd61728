"""The registries of encoders, tasks, adapters, optimisers and schedules."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from hydra.core.config_store import ConfigStore

from plait.contract.adapter import Adapter
from plait.contract.conversion import Conversion
from plait.contract.discovery import discover, explain_failure
from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import PRETRAINED
from plait.contract.head_kind import HeadKind
from plait.contract.optimizer import Optimizer, Schedule
from plait.contract.rows import Row
from plait.contract.structure import names_of, structure
from plait.contract.task import Task
from plait.errors import PlaitError, require, suggest
from plait.source_code import origin

Plugin = TypeVar("Plugin", Encoder, Task, Adapter, Optimizer, Schedule)
Class = TypeVar("Class", bound=type)

COMMAND_FLAGS = (
    "help",
    "input",
    "pairs",
    "no_pairs",
    "batch_size",
    "device",
    "precision",
    "revision",
    "keep",
    "output",
    "columns",
)


@dataclasses.dataclass
class NoOptions:
    pass


def config_class(plugin: type) -> type[Any]:
    return getattr(plugin, "Config", NoOptions)


def open_options(plugin: type) -> dict[str, None]:
    """Those that stay None in a config, until a run chooses them. Unchosen, they are as usual."""
    is_open = getattr(plugin, "new_head_pooler", None) and "pooler" in names_of(
        config_class(plugin)
    )
    return {"pooler": None} if is_open else {}


class Registry(Generic[Plugin]):
    def __init__(
        self, kind: str, section: str, vet: Callable[[Any], None] = lambda plugin: None
    ) -> None:
        self.kind, self.section, self._vet = kind, section, vet  # its options' section of a config
        self._classes: dict[str, list[type[Plugin]]] = {}

    def register(self, name: str) -> Callable[[Class], Class]:
        """Decorate a class to make it a choice such as `encoder=NAME`, with its `Config`."""

        def decorate(plugin: Class) -> Class:
            require(
                name.isidentifier() and name != PRETRAINED,
                f"{name!r} cannot name a plugin. Use letters, digits and _, and not {PRETRAINED}.",
            )
            schema = config_class(plugin)
            require(dataclasses.is_dataclass(schema), f"{name}'s Config must be a @dataclass.")
            defaults = dataclasses.asdict(schema())
            require("name" not in defaults, f"{name}'s Config cannot have a field called name.")
            self._vet(plugin)
            if self.kind != "schedule":  # which is a value of optim.schedule, and no group
                node = {"name": name, **defaults, **open_options(plugin)}
                ConfigStore.instance().store(name, node, group=self.section)
            plugin.name = name  # type: ignore[attr-defined]
            # The same class again is a file imported twice, or a notebook cell run again.
            place = origin(plugin), plugin.__qualname__
            known = self._classes.get(name, [])
            others: list[Any] = [
                each for each in known if (origin(each), each.__qualname__) != place
            ]
            self._classes[name] = [*others, plugin]
            return plugin

        return decorate

    def names(self) -> list[str]:
        discover()
        return sorted(self._classes)

    def usable(self) -> list[type[Plugin]]:
        """Every plugin whose name is its own."""
        return [self[name] for name in self.names() if len(self._classes[name]) == 1]

    def __getitem__(self, name: str) -> type[Plugin]:
        if name not in self.names():
            explain_failure(name)
            raise not_found(f"{self.kind} plugin", name, self._classes)
        found = self._classes[name]
        require(
            len(found) == 1,
            f"The {self.kind} name {name} is registered by both "
            f"{' and '.join(origin(each) for each in found)}. Rename one of them.",
        )
        return found[0]

    def configure(self, options: dict[str, Any]) -> tuple[type[Plugin], Any]:
        """The class that `options["name"]` names, and its checked Config."""
        plugin = self[options["name"]]
        unset = open_options(plugin).items()
        values = {key: n for key, n in options.items() if key != "name" and (key, n) not in unset}
        return plugin, structure(config_class(plugin), values, f"{self.section}.")

    def complete(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options checked, with a default for each that was left out."""
        return {"name": options["name"], **dataclasses.asdict(self.configure(options)[1])}


def _vet_task(task: type[Task]) -> None:
    who = f"The task {task.__name__}"
    require(
        not hasattr(task, "objective"),
        f"{who} has an `objective`. The first of its `metrics` chooses the model, and says which "
        'way is better: metrics = {"accuracy": Metric(higher_is_better=True)}.',
    )
    require(
        any(each.holds_text and not each.optional for each in task.fields.values()),
        f"{who} needs a field of text that is not optional.",
    )
    for key in ("group_by", "also_group_by"):
        require(
            getattr(task, key) in (None, *task.fields),
            f"{who} has {key}={getattr(task, key)}, which is none of its fields.",
        )
    for name in names_of(task.Options):
        require(name not in COMMAND_FLAGS, f"{who} cannot call an option {name}: predict has one.")
    for name in task.fields:
        require(
            name.isidentifier() and not hasattr(Row, name),
            f"{who} cannot call a field {name}, since it must be an attribute of a Row.",
        )


encoders: Registry[Encoder] = Registry("encoder", "encoder")
tasks: Registry[Task] = Registry("task", "task", _vet_task)
adapters: Registry[Adapter] = Registry("adapter", "adapter")
optimizers: Registry[Optimizer] = Registry("optimizer", "optim")
schedules: Registry[Schedule] = Registry("schedule", "optim")


def head_kind(task: str) -> HeadKind | None:
    """The kind of head that the task of this name declares, if there is such a task."""
    return tasks[task].head_kind if task in tasks.names() else None


def general_conversion() -> Conversion | None:
    """That of the encoder which takes any model_type."""
    conversions = (each.conversion for each in encoders.usable() if each.conversion)
    return next((each for each in conversions if each.model_type == "*"), None)


def not_found(kind: str, name: str, known: Iterable[str]) -> PlaitError:
    return PlaitError(
        f"There is no {kind} called {name}. {suggest(name, known)} "
        "For a plugin of your own, install it or name its folder in PLAIT_PLUGINS."
    )
