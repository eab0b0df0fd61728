"""Which config a command continues, and what may change on the way."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from plait.config.compose import Request, compose, differences
from plait.config.overrides import GROUPS, split
from plait.config.schema import LENGTHS, SPLITS, Config, with_values
from plait.contract.registry import adapters, encoders
from plait.engine.folder import RunFolder
from plait.errors import require
from plait.run.branch_config import branch_config
from plait.sources.shards import absolute

# These do not change what is learned. Data may move, since its content is checked instead.
FREE_ON_RESUME = re.compile(
    r"trainer\.(?!limit_train_batches).*|(checkpoint|early_stopping|loggers|callbacks|sweep)\b.*"
    r"|micro_batch_(size|tokens)|compile|score_test|refit|linear_baseline|run_dir|resume"
    r"|data\.(workers|(sources\.[^.]+\.)?(train|validation|test|hub|revision))"
)


def resolve(request: Request) -> Config:
    """The config to run: a new one, or a saved one with the overrides applied."""
    starts = [each for each in request.overrides if split(each)[0] in ("resume", "branch")]
    named = compose(Request(starts)) if starts else Config()
    require(not (named.resume and named.branch), "Give resume= or branch=, not both.")
    if named.branch:
        return located(branch_config(request, named.branch))
    if named.resume is None:
        return located(_with_one_length(request, compose(request)))
    folder = RunFolder(named.resume)
    require(
        folder.path.suffix != ".ckpt",
        f"resume= takes a run folder. To go on from a checkpoint, write branch={named.resume}.",
    )
    require(
        folder.config.is_file(),
        f"resume={named.resume} is not a run folder: it has no config.yaml.",
    )
    saved = saved_config(folder)
    # Naming a group again is harmless, as long as it selects what the run already has.
    groups = [each for each in request.overrides if split(each)[0] in GROUPS]
    for override in groups:
        key = split(override)[0]
        chosen, plain = compose(Request([override])), compose(Request())
        changed = {
            name: new for name, (_, new) in differences(plain, chosen).items() if new is not None
        }
        kept = {name: value for name, (value, _) in differences(saved, chosen).items()}
        _refuse_changes(
            folder,
            {
                name: (kept[name], changed.get(name))
                for name in kept
                if name in changed or name == f"{key}.name"
            },
        )
    overrides = list(request.without(*GROUPS).overrides)
    if any(map(request.sets, LENGTHS)):  # a new length replaces the old, in whichever unit
        overrides = [f"{key}=null" for key in LENGTHS] + overrides
    config = located(compose(Request(overrides, str(folder.path), "config")))
    _refuse_changes(folder, differences(saved, config))
    require(
        not request.sets("run_dir")
        or Path(config.run_dir or "").resolve() == folder.path.resolve(),
        "resume continues a run in its own folder. Leave run_dir out, or copy the folder first.",
    )
    return with_values(config, {"run_dir": str(folder.path)})


def _with_one_length(request: Request, config: Config) -> Config:
    """A length or a batch size on the command line replaces a recipe's own in tokens."""
    replaced = {"trainer.max_tokens": LENGTHS, "batch_tokens": ("batch_size",)}
    cleared = [
        key
        for key, others in replaced.items()
        if any(map(request.sets, others)) and not request.sets(key)
    ]
    if request.sets("trainer.max_tokens"):
        cleared += [key for key in LENGTHS if not request.sets(key)]
    return with_values(config, dict.fromkeys(cleared))


def located(config: Config) -> Config:
    """With absolute paths, so that the saved config works from any folder."""
    data = config.data
    sources = {name: _located_source(values) for name, values in data.sources.items()}
    config = with_values(config, {"data.sources": sources})
    files = {f"data.{name}": getattr(data, name) for name in SPLITS if data.hub is None}
    maybe_local = {
        "data.hub": data.hub,
        "tokenizer.path": config.tokenizer.path,
        "encoder.path": config.encoder.get("path"),
    }
    files |= {key: n for key, n in maybe_local.items() if n and Path(n).expanduser().exists()}
    return with_values(config, {key: absolute(named) for key, named in files.items() if named})


def _located_source(values: dict[str, Any]) -> dict[str, Any]:
    if hub := values.get("hub"):
        return values | {"hub": absolute(hub) if Path(hub).expanduser().exists() else hub}
    return values | {name: absolute(values[name]) for name in SPLITS if values.get(name)}


def saved_config(folder: RunFolder) -> Config:
    return compose(Request([], str(folder.path), "config"))


def _refuse_changes(folder: RunFolder, changes: dict[str, tuple[Any, Any]]) -> None:
    speed = [f"encoder.{key}" for each in encoders.usable() for key in each.speed_options]
    speed += [f"adapter.{key}" for each in adapters.usable() for key in each.speed_options]
    fixed = {
        key: pair
        for key, pair in changes.items()
        if not (FREE_ON_RESUME.fullmatch(key) or key in speed)
    }
    require(
        not fixed,
        f"A resumed run cannot change {_spelled(fixed.items())}. To train on with other settings, "
        f"use branch= in place of resume=, or {_from_its_model(folder)}",
    )


def _from_its_model(folder: RunFolder) -> str:
    path = shlex.quote(f"encoder.path={folder.path}")
    return f"start a new run from it: encoder=pretrained {path}"


def _spelled(changes: Iterable[tuple[str, tuple[Any, Any]]]) -> str:
    return ", ".join(f"{key} (from {old} to {new})" for key, (old, new) in list(changes)[:5])


def require_usable(folder: RunFolder, config: Config, settled: bool) -> None:
    """Refuse a used `run_dir`, unless it holds an unfinished run of this very config.

    Until the config is `settled`, keys that are still to be chosen or looked up are not compared.
    """
    trained = folder.history.exists() or folder.metrics.exists()
    if folder.is_unused() or (config.resume and (folder.checkpoint.exists() or not trained)):
        return
    require(
        folder.checkpoint.exists() or not trained,
        f"{folder.path} holds a trained model, but {folder.checkpoint} is missing, so its run "
        f"cannot go on. Restore that file, or in another run_dir {_from_its_model(folder)}",
    )
    other, resume = "Name another run_dir", shlex.quote(f"resume={folder.path}")
    require(folder.config.is_file(), f"run_dir={folder.path} is not empty. {other}.")
    require(
        not folder.metrics.exists(),
        f"run_dir={folder.path} holds a finished run. {other}, or lengthen that run with "
        f"{resume} trainer.max_steps=N.",
    )
    changes = [
        (key, pair)
        for key, pair in differences(saved_config(folder), config).items()
        if key not in ("run_dir", "resume", "refit", "data.readers")
        and (settled or (pair[1] is not None and not key.endswith(".revision")))
    ]
    require(
        not changes,
        f"run_dir={folder.path} holds an unfinished run that differs in {_spelled(changes)}. "
        f"{other}, or continue that run with {resume}.",
    )
