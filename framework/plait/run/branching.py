"""`branch=`: a new run that goes on from another's checkpoint, under settings of its own."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from plait.config.command_line import arguments_of
from plait.config.compose import Request, compose, differences
from plait.config.overrides import GROUPS, split
from plait.config.schema import LENGTHS, Config, as_dict, with_values
from plait.console import say
from plait.contract.registry import config_class, encoders, schedules
from plait.contract.structure import flatten, names_of
from plait.data.corpus import Corpus
from plait.engine.folder import RunFolder
from plait.engine.optim import warmup_steps
from plait.engine.state import RunState
from plait.errors import listing, require, require_choice
from plait.model.blueprint import Blueprint
from plait.model.checkpoint_file import blueprint_in, read_checkpoint_file
from plait.sources.shards import absolute

# The seed and the hold-out decide which rows are held out, and those have to stay unseen.
FIXED = re.compile(
    r"seed|data\.(sources\.[^.]+\.)?holdout|task\.name|(tokenizer|adapter|encoder)\b.*"
    r"|optim\.(name|layer_decay|freeze_encoder)"
)
_OF_THE_PARENT = ("EarlyStopping", "ModelCheckpoint")  # callbacks that remember its scores


def checkpoint_of(named: str) -> Path:
    path = Path(named).expanduser().absolute()
    path = RunFolder(path).checkpoint if path.is_dir() else path
    others = sorted(each.name for each in path.parent.glob("*.ckpt"))
    advice = f"That folder has {listing(others)}." if others else "Name a .ckpt file of a run."
    require(path.is_file(), f"branch={named}: there is no checkpoint {path}. {advice}")
    return path


@contextmanager
def _config_folder(checkpoint: dict[str, Any], path: Path) -> Iterator[str]:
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
    with _config_folder(checkpoint, path) as folder:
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
            f"weights alone: {_from_weights(path)}",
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


def _from_weights(path: Path) -> str:
    return f"encoder=pretrained encoder.path={path}"


def _changeable(blueprint: Blueprint) -> list[str]:
    """The encoder's options that shape no weight. The head has learned to read its pooler."""
    plugin = encoders[blueprint.encoder["name"]]
    return [key for key in plugin.adjustable_options + plugin.speed_options if key != "pooler"]


def _refuse_fixed(parent: Config, config: Config, checkpoint: dict[str, Any], path: Path) -> None:
    free = [f"encoder.{key}" for key in _changeable(blueprint_in(checkpoint, path))]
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
        f"{_from_weights(path)}",
    )


def parent_checkpoint(config: Config) -> dict[str, Any]:
    """What a branch starts from, until it has a checkpoint of its own. `parent` is its config."""
    assert config.branch
    path = checkpoint_of(config.branch)
    checkpoint = read_checkpoint_file(path)
    with _config_folder(checkpoint, path) as folder:
        parent = compose(Request([], folder, "config"))
    kept = {
        key: n for key, n in checkpoint["lightning"].items() if not key.startswith(_OF_THE_PARENT)
    }
    state = RunState(**checkpoint["state"]).branched()
    state.branched_at, state.parent = state.step, flatten(as_dict(parent))
    if config.optim.warmup == parent.optim.warmup:  # so that a longer branch does not warm up again
        steps = checkpoint.get("steps") or parent.trainer.max_steps or state.step
        state.most_warmup = warmup_steps(config.optim.warmup, steps + state.lead, state)
    else:
        state.most_warmup = None
    return checkpoint | {"parent": parent, "state": dataclasses.asdict(state), "lightning": kept}


def branched_blueprint(config: Config, checkpoint: dict[str, Any], corpus: Corpus) -> Blueprint:
    _review_data(corpus, checkpoint)
    saved = blueprint_in(checkpoint, config.branch)
    is_same_data = checkpoint["data"]["train"] == corpus.fingerprints()["train"]
    relabelled = saved.with_labels(corpus.labels)
    require(
        (relabelled.labels, relabelled.other_labels) == (saved.labels, saved.other_labels)
        and (is_same_data or checkpoint.get("companions") is None),
        "This checkpoint is tied to the labels or the mined rows of its own data. For other data, "
        f"start a new run from its weights alone: {_from_weights(Path(config.branch or ''))}",
    )
    asked = {key: config.encoder.get(key) for key in _changeable(saved) if key in saved.encoder}
    changes = {key: each for key, each in asked.items() if each not in (None, saved.encoder[key])}
    options = encoders.complete(encoders[saved.encoder["name"]].adjusted(saved.encoder, changes))
    changed = dataclasses.replace(saved, encoder=options)
    return changed.with_length(config.data.max_length or saved.max_length)


def _review_data(corpus: Corpus, checkpoint: dict[str, Any]) -> None:
    """Refuse held-out rows that the parent has learned, and say which corpora are new."""
    before = checkpoint["data"]
    known = {key.partition(" ")[0] for key in checkpoint["state"]["position"]} | {before["train"]}
    for name, each in corpus.parts.items():
        key, now = f"data.sources.{name}" if name else "data", each.fingerprints()
        keys, unseen = each.held_out_keys(), checkpoint.get("held_out", {}).get(now["train"])
        if now["train"] not in known:
            is_safe = each.whole_train.fingerprint not in known
        elif unseen is not None:
            is_safe = bool(np.isin(keys, unseen.numpy()).all())
        else:  # a source of an earlier ancestor, or a format that kept no keys
            is_safe = now["train"] != before["train"] or now["validation"] == before["validation"]
        require(
            is_safe or not len(keys),
            f"The parent has trained on rows of {key}.train that would now be held out. Name "
            f"{key}.validation or, if a source that you dropped has them too, give that weight=0.",
        )
        if now["train"] not in known:
            say(
                f"{key}.train is new, and is read from its start. If the parent has trained on "
                "some of its text, rows that are held out from it will flatter the model."
            )
