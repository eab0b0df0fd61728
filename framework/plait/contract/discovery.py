"""The search for the files that hold plugins."""

import functools
import importlib
import importlib.metadata
import os
import re
import sys
import traceback
import types
from pathlib import Path

from plait.errors import PlaitError, require

failures: dict[Path, str] = {}  # plugin files that could not be imported, with the traceback


def plugin_folders() -> list[Path]:
    named = os.environ.get("PLAIT_PLUGINS", "").split(os.pathsep)
    return list(dict.fromkeys(Path(each).expanduser().resolve() for each in named if each))


@functools.cache
def discover() -> dict[Path, str]:
    """Import every plugin, once. Returns each folder that was searched, and its package."""
    _import_all(".")
    return _packages()


@functools.cache
def discover_pipelines() -> None:
    """Import only those that need no torch."""
    _import_all("pipelines")


@functools.cache
def _packages() -> dict[Path, str]:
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
    return packages


def _import_all(under: str) -> None:
    for folder, package in _packages().items():
        for path in sorted((folder / under).rglob("*.py")):
            parts = path.relative_to(folder).with_suffix("").parts
            if not any(part.startswith(("_", ".", "test_", "conftest")) for part in parts):
                _try_import(".".join((package, *parts)), path)


def _try_import(module: str, path: Path) -> types.ModuleType | None:
    try:
        return importlib.import_module(module)
    except PlaitError as error:
        failures[path] = str(error)
        return None
    except (Exception, SystemExit):
        failures[path] = traceback.format_exc()
        return None


def find_in_plugins(name: str) -> object | None:
    """What a name like `my_file.MyCallback` stands for, from the top of any folder of plugins."""
    module, _, attribute = name.rpartition(".")
    for folder, package in discover().items():
        path = folder.joinpath(*module.split(".")).with_suffix(".py")
        require(path not in failures, f"{path} could not be imported:\n{failures.get(path)}")
        if found := getattr(sys.modules.get(f"{package}.{module}"), attribute, None):
            return found  # type: ignore[no-any-return]
    return None


def explain_failure(name: str) -> None:
    """Raise the import error of the file that would have registered `name`, if any."""
    registers = re.compile(rf"""register\(\s*["']{re.escape(name)}["']""".encode())
    for path, error in failures.items():
        if path.stem == name or (path.is_file() and registers.search(path.read_bytes())):
            raise PlaitError(f"The plugin {name} could not be imported from {path}:\n{error}")
