"""Hydra composition: `conf/`, the plugins' defaults and the command line become one Config."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError  # type: ignore[import-untyped]

from plait.config import overrides as typed
from plait.config import plugin_keys
from plait.config.mixture import checked_sources
from plait.config.overrides import GROUPS
from plait.config.schema import (
    MOVED_KEYS,
    SAMPLERS,
    TOKENIZERS,
    Config,
    DataConfig,
    OptimConfig,
    as_dict,
    with_values,
)
from plait.contract.discovery import discover, explain_failure
from plait.contract.encoder_spec import PRETRAINED
from plait.contract.structure import escape, flatten, names_of, structure
from plait.errors import PlaitError, require, suggest


@dataclasses.dataclass(frozen=True)
class Request:
    """A command line: overrides as they were typed, and where to look for config files."""

    overrides: Sequence[str] = ()
    config_dir: str | None = None
    config_name: str | None = None

    def plus(self, *overrides: str) -> "Request":
        return dataclasses.replace(self, overrides=[*self.overrides, *overrides])

    def without(self, *keys: str) -> "Request":
        kept = [each for each in self.overrides if typed.split(each)[0] not in keys]
        return dataclasses.replace(self, overrides=kept)

    def sets(self, key: str) -> bool:
        return any(typed.split(each)[0] == key for each in self.overrides)

    def arguments(self) -> list[str]:
        flags = {"--config-dir": self.config_dir, "--config-name": self.config_name}
        return [*(f"{flag}={value}" for flag, value in flags.items() if value), *self.overrides]


def hydra_for(request: Request) -> Hydra:
    # `@hydra.main` would own the process, and `hydra.compose` cannot search a second folder
    # for the primary config. This is the object behind both.
    version.setbase("1.3")
    store = ConfigStore.instance()
    store.store("defaults", as_dict(Config()))
    store.store(PRETRAINED, {"name": PRETRAINED, "path": None}, group="encoder")
    store.store("none", {}, group="adapter")
    for group, names in (("tokenizer", TOKENIZERS), ("sweep", SAMPLERS)):
        for name in names:
            store.store(name, {"name": name}, group=group)
    search = create_config_search_path("pkg://plait_conf")
    for folder in discover():
        if (folder / "conf").is_dir():
            search.append("plugin", f"file://{folder / 'conf'}", SearchPathQuery("main"))
    if request.config_dir:
        folder = Path(request.config_dir).expanduser().resolve()
        require(folder.is_dir(), f"--config-dir {request.config_dir} is not a folder.")
        search.prepend("command-line", f"file://{folder}")
    return Hydra(task_name="plait", config_loader=ConfigLoaderImpl(search))


def hydra_overrides(hydra: Hydra, request: Request) -> list[str]:
    """Hydra answers a mistyped key by advising `+key`. So force every key in, and check after."""
    rewritten = []
    for override in map(typed.for_hydra, request.overrides):
        key, value = typed.split(override)
        if key in MOVED_KEYS:
            raise PlaitError(f"Plait does not take {key}. Use {MOVED_KEYS[key]}.")
        if override.startswith("~"):
            rewritten.append(override)
        elif (key, value) == ("adapter", "null"):
            rewritten.append("adapter=none")
        elif _could_be_group(key) and (options := hydra.config_loader.get_group_options(key)):
            if key in GROUPS and value not in options:
                explain_failure(value)
                raise PlaitError(f"There is no {key} called {value}. {suggest(value, options)}")
            rewritten.append(override.lstrip("+") if key in GROUPS else override)
        else:
            rewritten.append(f"++{key}={value}")
    return rewritten


def _could_be_group(key: str) -> bool:
    """Asking Hydra takes some milliseconds for each key."""
    return key in GROUPS or not ("." in key or key in names_of(Config))


@contextmanager
def _short_messages() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        nearest = suggest(Path(error.missing_cfg_file or "").name, error.options or [])
        hint = f" {nearest}" if error.options else ""
        raise PlaitError(f"{str(error).splitlines()[0]}.{hint}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise PlaitError(f"The config could not be composed: {error}{cause}") from None


@contextmanager
def _sharing_the_store() -> Iterator[None]:
    """Hydra would copy every plugin's defaults for each question. It copies those that it loads."""
    store = ConfigStore.instance()
    vars(store)["__deepcopy__"] = lambda _: store
    try:
        yield
    finally:
        vars(store).pop("__deepcopy__", None)


def compose_raw(request: Request) -> DictConfig:
    """The config as Hydra gives it: unchecked, and with its `hydra` section."""
    hydra = hydra_for(request)
    with _short_messages(), _sharing_the_store():
        return hydra.compose_config(
            request.config_name or "config", hydra_overrides(hydra, request), RunMode.RUN
        )


def compose(request: Request) -> Config:
    raw = compose_raw(request)
    with _short_messages():
        with open_dict(raw):
            del raw["hydra"]
        values = cast(dict[str, Any], OmegaConf.to_container(raw, resolve=True))
    columns = _take_others(values.get("data"), DataConfig)
    options = _take_others(values.get("optim"), OptimConfig)
    config = structure(Config, values)
    filled = {
        "task": plugin_keys.task_options(config.task),
        "encoder": plugin_keys.encoder_options(config.encoder),
        "adapter": plugin_keys.adapter_options(config.adapter),
        "data.columns": plugin_keys.chosen_columns(columns, config.task["name"]),
        "optim.options": plugin_keys.optim_options(
            dataclasses.replace(config.optim, options=options)
        ),
    }
    config = with_values(config, filled)
    sources = checked_sources(config.data, list(config.data.columns))
    return with_values(config, {"data.sources": sources})


def _take_others(section: Any, schema: type) -> dict[str, Any]:
    """Remove and return the keys that are not the schema's own."""
    keys = list(section) if isinstance(section, dict) else []
    return {key: section.pop(key) for key in keys if key not in names_of(schema)}


def to_yaml(config: Config) -> str:
    """A file that is a complete primary config: composing it gives `config` again."""
    return OmegaConf.to_yaml(escape(as_dict(config)))


def differences(one: Config, other: Config) -> dict[str, tuple[Any, Any]]:
    first, second = flatten(as_dict(one)), flatten(as_dict(other))
    pairs = {key: (first.get(key), second.get(key)) for key in first | second}
    return {key: pair for key, pair in pairs.items() if _differ(*pair)}


def _differ(one: Any, other: Any) -> bool:
    """A section that has gained keys differs in those alone."""
    return bool(one != other) and (one, other) not in (({}, None), (None, {}))
