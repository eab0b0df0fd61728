"""The registries of encoders and tasks, and the search for the files that fill them."""

import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from hydra.core.config_store import ConfigStore

from plait.contract.encoder import Encoder
from plait.contract.structure import structure
from plait.contract.task import Task
from plait.errors import PlaitError, require, suggest
from plait.source_code import code_hash

Plugin = TypeVar("Plugin", Encoder, Task)
Class = TypeVar("Class", bound=type)

PRETRAINED = "pretrained"  # not a plugin: it stands for whichever encoder a saved model names
failures: dict[Path, str] = {}  # plugin files that could not be imported, with the traceback


@dataclasses.dataclass
class NoOptions:
    pass


def config_class(plugin: type) -> type[Any]:
    return getattr(plugin, "Config", NoOptions)


def origin(plugin: type) -> str:
    return getattr(sys.modules.get(plugin.__module__), "__file__", None) or plugin.__module__


class Registry(Generic[Plugin]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._classes: dict[str, list[type[Plugin]]] = {}

    def register(self, name: str) -> Callable[[Class], Class]:
        """Decorate a class to make it `encoder=NAME` or `task=NAME`, with its `Config`."""

        def decorate(plugin: Class) -> Class:
            require(
                name.isidentifier() and name != PRETRAINED,
                f"{name!r} cannot name a plugin. Use letters, digits and _, and not {PRETRAINED}.",
            )
            schema = config_class(plugin)
            require(dataclasses.is_dataclass(schema), f"{name}'s Config must be a @dataclass.")
            defaults = dataclasses.asdict(schema())
            require("name" not in defaults, f"{name}'s Config cannot have a field called name.")
            ConfigStore.instance().store(name, {"name": name, **defaults}, group=self.kind)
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
            self.explain_failure(name)
            raise not_found(f"{self.kind} plugin", name, self._classes)
        found = self._classes[name]
        require(
            len(found) == 1,
            f"The {self.kind} name {name} is registered by both "
            f"{' and '.join(origin(each) for each in found)}. Rename one of them.",
        )
        return found[0]

    def explain_failure(self, name: str) -> None:
        """Raise the import error of the file that would have registered `name`, if any."""
        registers = re.compile(rf"""register\(\s*["']{re.escape(name)}["']""".encode())
        for path, error in failures.items():
            if path.stem == name or (path.is_file() and registers.search(path.read_bytes())):
                raise PlaitError(f"The plugin {name} could not be imported from {path}:\n{error}")

    def configure(self, options: dict[str, Any]) -> tuple[type[Plugin], Any]:
        """The class that `options["name"]` names, and its checked Config."""
        plugin = self[options["name"]]
        values = {key: value for key, value in options.items() if key != "name"}
        return plugin, structure(config_class(plugin), values, f"{self.kind}.")


encoders: Registry[Encoder] = Registry("encoder")
tasks: Registry[Task] = Registry("task")


def not_found(kind: str, name: str, known: Iterable[str]) -> PlaitError:
    return PlaitError(
        f"There is no {kind} called {name}. {suggest(name, known)} "
        "For a plugin of your own, install it or name its folder in PLAIT_PLUGINS."
    )


def plugin_folders() -> list[Path]:
    named = os.environ.get("PLAIT_PLUGINS", "").split(os.pathsep)
    return list(dict.fromkeys(Path(each).expanduser().resolve() for each in named if each))


@functools.cache
def discover() -> list[Path]:
    """Import every plugin, once. Returns the folders that were searched."""
    packages: dict[Path, str] = {}
    for point in importlib.metadata.entry_points(group="plait.plugins"):
        module = _try_import(point.module, Path(point.name))
        for folder in getattr(module, "__path__", []):
            packages[Path(folder).resolve()] = point.module
    for number, folder in enumerate(plugin_folders()):
        require(folder.is_dir(), f"PLAIT_PLUGINS names {folder}, which is not a folder.")
        if folder not in packages:
            # A package of its own lets the folder's files import each other relatively.
            package = packages[folder] = f"plait_plugins_{number}"
            sys.modules[package] = types.ModuleType(package)
            sys.modules[package].__path__ = [str(folder)]
    for folder, package in packages.items():
        for path in sorted(folder.rglob("*.py")):
            parts = path.relative_to(folder).with_suffix("").parts
            if not any(part.startswith(("_", ".", "test_", "conftest")) for part in parts):
                _try_import(".".join((package, *parts)), path)
    return list(packages)


def _try_import(module: str, path: Path) -> types.ModuleType | None:
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit):
        failures[path] = traceback.format_exc()
        return None


def source_of(plugin: type) -> list[str]:
    """The code of a plugin, its bases and its helpers, by which a cache notices an edit."""
    bases = [each for each in inspect.getmro(plugin) if each.__module__ not in ("abc", "typing")]
    files = [Path(origin(each)) for each in bases]
    files += [
        each for file in files if file.is_file() for each in sorted(file.parent.glob("_*.py"))
    ]
    return [code_hash(file) for file in dict.fromkeys(files) if file.is_file()]
