"""Writing a checkpoint, and putting a run back as one has it."""

import dataclasses
import functools
import json
from collections import ChainMap, Counter, OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Timer, WeightAveraging

from plait.config.compose import to_yaml
from plait.config.schema import Config
from plait.console import say
from plait.data.corpus import Corpus
from plait.engine.module import Module
from plait.errors import PlaitError, require
from plait.files import replacing
from plait.model.checkpoint_file import CHECKPOINT_VERSION, read_checkpoint_file

_PLAIN_TYPES = (str, bytes, int, float, bool, type(None), torch.dtype, torch.device, torch.Size)
_say_once = functools.cache(say)


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        return read_checkpoint_file(path)
    except PlaitError as error:
        advice = "Or start a new run from this one's model, with encoder=pretrained encoder.path=."
        raise PlaitError(f"{error} {advice}") from None


def describe_run(config: Config, corpus: Corpus) -> dict[str, Any]:
    """What all its checkpoints record. Ask before training: a stream's files may change."""
    held_out = {
        each.fingerprints()["train"]: torch.from_numpy(each.held_out_keys())
        for each in corpus.parts.values()
    }
    return {
        "config": to_yaml(config),
        "adapter": config.adapter,
        "data": corpus.fingerprints(),
        "data_version": corpus.data_version,
        "held_out": held_out,
    }


def _stateful(trainer: pl.Trainer) -> dict[str, Any]:
    # Not the timer: trainer.max_time limits each start, not their sum.
    callbacks = [each for each in trainer.callbacks if not isinstance(each, Timer)]  # type: ignore[attr-defined]
    return {"precision": trainer.precision_plugin} | {each.state_key: each for each in callbacks}


def _states(module: Module) -> dict[str, Any]:
    states = {}
    for key, owner in _stateful(module.trainer).items():
        state = owner.state_dict()
        if isinstance(owner, WeightAveraging):  # it keeps the average out of its own state
            state["average"] = {"state_dict": module.state_dict()}
            owner.on_save_checkpoint(module.trainer, module, state["average"])
        if not _is_plain(state):  # the whole checkpoint would not load
            _say_once(f"{key}'s state is more than tensors and plain values, so it is not saved.")
        elif state:
            states[key] = state
    return states


def _is_plain(value: Any) -> bool:
    if type(value) in (dict, OrderedDict, Counter):
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple, set):
        return all(map(_is_plain, value))
    return isinstance(value, torch.Tensor) or type(value) in _PLAIN_TYPES


def save_checkpoint(paths: Sequence[Path], module: Module, run: dict[str, Any]) -> None:
    """Every process calls this, and the first one writes. `run` is from `describe_run`."""
    lanes = module.world.gather(
        {lane: each.cpu().clone() for lane, each in module.lanes.states.items()}
    )
    positions = module.world.gather(module.state.position)  # each knows those of its own readers
    if module.world.rank:
        return
    blueprint, trainer = module.model.blueprint, module.trainer
    checkpoint = {
        "format_version": CHECKPOINT_VERSION,
        "model": json.dumps(blueprint.describe()),
        "tokenizer": blueprint.tokenizer.definition,
        "steps": module.steps,
        **run,
        "weights": module.model.state_dict(),
        "optimizer": trainer.optimizers[0].state_dict(),
        "lanes": {lane: state for part in lanes for lane, state in part.items()},
        "companions": module.companions,  # the starting model may have chosen them
        "state": dataclasses.asdict(module.state) | {"position": dict(ChainMap(*positions))},
        "global_step": module.state.step,
        "lightning": _states(module),
    }
    for path in paths:
        with replacing(path) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's zip writer buries the OS's error under its own
                raise error.__context__ or error from None


def _take_settings(saved: dict[str, Any], groups: list[dict[str, Any]]) -> None:
    require(
        [each["params"] for each in saved["param_groups"]] == [each["params"] for each in groups],
        "These settings train other parameters than the checkpoint's optimiser holds. Start a new "
        "run from it, with encoder=pretrained encoder.path=CHECKPOINT.",
    )
    saved["param_groups"] = [
        old | new for old, new in zip(saved["param_groups"], groups, strict=True)
    ]


class Restore(pl.Callback):
    """Puts back what exists only once Lightning has set up. The weights are loaded earlier."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        self.checkpoint = checkpoint

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        saved, world = self.checkpoint, module.world
        optimizer = trainer.optimizers[0]
        if "parent" in saved:  # a branch has its own rate, decay and betas
            _take_settings(saved["optimizer"], optimizer.state_dict()["param_groups"])
        optimizer.load_state_dict(saved["optimizer"])
        lanes = saved["lanes"].items()
        module.lanes.states = {
            n: each.to(world.device) for n, each in lanes if n % world.size == world.rank
        }
        for key, owner in _stateful(trainer).items():
            if state := saved["lightning"].get(key):
                owner.load_state_dict(state)
                if isinstance(owner, WeightAveraging) and "average" in state:
                    owner.on_load_checkpoint(trainer, module, state["average"])
        trainer.fit_loop.epoch_loop._batches_that_stepped = module.state.step  # callbacks log by it
        progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.total.ready = progress.total.completed = module.state.step  # trainer.global_step
        saved.clear()  # the rest is a second copy of the model
