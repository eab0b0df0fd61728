"""`branch=`: a new run that goes on from another's checkpoint, under settings of its own."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from plait.config.compose import Request, compose
from plait.config.schema import Config, as_dict
from plait.console import say
from plait.contract.registry import encoders
from plait.contract.structure import flatten
from plait.data.corpus import Corpus
from plait.engine.optim import warmup_steps
from plait.engine.state import RunState
from plait.errors import require
from plait.model.blueprint import Blueprint
from plait.model.checkpoint_file import blueprint_in, read_checkpoint_file
from plait.run.branch_config import changeable, checkpoint_of, config_folder, from_weights

_OF_THE_PARENT = ("EarlyStopping", "ModelCheckpoint")  # callbacks that remember its scores


def parent_checkpoint(config: Config) -> dict[str, Any]:
    """What a branch starts from, until it has a checkpoint of its own. `parent` is its config."""
    assert config.branch
    path = checkpoint_of(config.branch)
    checkpoint = read_checkpoint_file(path)
    with config_folder(checkpoint, path) as folder:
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
        f"start a new run from its weights alone: {from_weights(Path(config.branch or ''))}",
    )
    asked = {key: config.encoder.get(key) for key in changeable(saved) if key in saved.encoder}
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
