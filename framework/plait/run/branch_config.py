"""The settings of a branch: its parent's, with the changes that a branch may make."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from plait.config.command_line import arguments_of
from plait.config.compose import Request, compose, differences
from plait.config.overrides import GROUPS, split
from plait.config.schema import LENGTHS, Config, with_values
from plait.contract.registry import config_class, encoders, schedules
from plait.contract.structure import names_of
from plait.engine.folder import RunFolder
from plait.errors import listing, require, require_choice
from plait.model.blueprint import Blueprint
from plait.model.checkpoint_file import blueprint_in, read_checkpoint_file
from plait.sources.shards import absolute

# The seed and the hold-out decide which rows are held out, and those have to stay unseen.
FIXED = re.compile(
    r"seed|data\.(sources\.[^.]+\.)?holdout|task\.name|(tokenizer|adapter|encoder)\b.*"
    r"|optim\.(name|layer_decay|freeze_encoder)"
)


def checkpoint_of(named: str) -> Path:
    path = Path(named).expanduser().absolute()
    path = RunFolder(path).checkpoint if path.is_dir() else path
    others = sorted(each.name for each in path.parent.glob("*.ckpt"))
    advice = f"That folder has {listing(others)}." if others else "Name a .ckpt file of a run."
    require(path.is_file(), f"branch={named}: there is no checkpoint {path}. {advice}")
    return path


@contextmanager
def config_folder(checkpoint: dict[str, Any], path: Path) -> Iterator[str]:
    """One that holds the config.yaml of a checkpoint, as Hydra needs it."""
    beside = RunFolder(path.parent.parent).config  # for a format that held no config
    require(
        "config" in checkpoint or beside.is_file(),
        f"branch={path} needs its run's settings, and {beside} is missing. Restore it.",
    )
    with tempfile.TemporaryDirectory() as folder:
        text = checkpoint.get("config") or beside.read_text(encoding="utf-8")
        Path(folder, "config.yaml").write_text(text, encoding="utf-8")
        yield folder


def branch_config(request: Request, named: str) -> Config:
    """The parent's config as it was at that step, with the request's overrides laid over it."""
    path = checkpoint_of(named)
    checkpoint = read_checkpoint_file(path)
    with config_folder(checkpoint, path) as folder:
        parent = compose(Request([], folder, "config"))
        request = _spelled_out(request, parent, path)
        overrides = [*_replaced(request, parent, checkpoint), *request.overrides]
        config = compose(Request(overrides, folder, "config"))
    _refuse_fixed(parent, config, checkpoint, path)
    sources = {name: _as_before(each, parent) for name, each in config.data.sources.items()}
    return with_values(config, {"branch": str(path), "data.sources": sources})


def _as_before(source: dict[str, Any], parent: Config) -> dict[str, Any]:
    """A corpus that becomes a source keeps its validation data, since it has no unseen rows."""
    data = parent.data
    is_same = not (data.hub or source.get("hub")) and absolute(source["train"]) == data.train
    return {"validation": data.validation} | source if is_same and data.validation else source


def _spelled_out(request: Request, parent: Config, path: Path) -> Request:
    """With the settings of any preset or experiment in its place. The plugins stay the parent's."""
    groups = [each for each in request.overrides if split(each)[0] in GROUPS]
    chosen = compose(dataclasses.replace(request, overrides=groups))
    changed = differences(compose(Request()), chosen)
    for key, (old, new) in differences(parent, chosen).items():
        group = key.removesuffix(".name")
        require(
            group not in GROUPS or group == "sweep" or not (request.sets(group) or key in changed),
            f"A branch cannot change {group} (from {old} to {new}). Start a new run from its "
            f"weights alone: {from_weights(path)}",
        )
    settings = arguments_of(chosen, re.compile("|".join(GROUPS)))
    is_timed = any(map(request.sets, LENGTHS))
    settings = [each for each in settings if not (is_timed and split(each)[0] in LENGTHS)]
    return Request([*settings, *request.without(*GROUPS).overrides])


def _replaced(request: Request, parent: Config, checkpoint: dict[str, Any]) -> list[str]:
    """Overrides that clear those of the parent's settings that the request's take the place of."""
    given = dict(map(split, request.overrides))
    for key in given:
        name = key.removeprefix("data.sources.")
        if name != key and "." not in name and given[key] == "null":
            require_choice("data.sources", name, parent.data.sources)
    cleared = ["run_dir", "resume"]
    if any(map(request.sets, LENGTHS)):
        cleared += LENGTHS
    if request.sets("batch_size"):
        cleared.append("batch_tokens")
    if any(key.startswith("data.sources") for key in given) and not parent.data.sources:
        of_a_hub = ("hub", "subset", "revision", "validation", "test") if parent.data.hub else ()
        cleared += [f"data.{key}" for key in ("train", *of_a_hub)]
    overrides = [f"{key}=null" for key in cleared]
    if request.sets("data.train") or request.sets("data.hub"):
        overrides += [f"data.sources.{name}=null" for name in parent.data.sources]
    schedule = parent.optim.schedule
    if given.get("optim.schedule", schedule) != schedule:
        overrides += [f"~optim.{key}" for key in names_of(config_class(schedules[schedule]))]
    if parent.trainer.max_epochs and LENGTHS[0] not in cleared and "steps" in checkpoint:
        # Epochs of other data would be another length.
        overrides += ["trainer.max_epochs=null", f"trainer.max_steps={checkpoint['steps']}"]
    return overrides


def from_weights(path: Path) -> str:
    return f"encoder=pretrained encoder.path={path}"


def changeable(blueprint: Blueprint) -> list[str]:
    """The encoder's options that shape no weight. The head has learned to read its pooler."""
    plugin = encoders[blueprint.encoder["name"]]
    return [key for key in plugin.adjustable_options + plugin.speed_options if key != "pooler"]


def _refuse_fixed(parent: Config, config: Config, checkpoint: dict[str, Any], path: Path) -> None:
    free = [f"encoder.{key}" for key in changeable(blueprint_in(checkpoint, path))]
    require(
        parent.data.readers in (None, config.data.readers),
        "A stream goes on with the readers that it began with. Leave data.readers out.",
    )
    sources = parent.data.sources.keys() ^ config.data.sources.keys()
    own = tuple(f"data.sources.{name}." for name in sources)  # which come or go whole
    fixed = [
        f"{key} (from {old} to {new})"
        for key, (old, new) in differences(parent, config).items()
        if FIXED.fullmatch(key) and key not in free and not key.startswith(own)
    ]
    require(
        not fixed,
        f"A branch cannot change {listing(fixed, 5)}. Start a new run from its weights alone: "
        f"{from_weights(path)}",
    )
