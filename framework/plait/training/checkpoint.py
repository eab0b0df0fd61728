"""checkpoints/last.ckpt: tensors and plain values only, so it loads with `weights_only`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Timer

from plait.data.corpus import Corpus
from plait.files import replacing
from plait.model.model import require_readable
from plait.model.weights import read_pickle
from plait.training.module import Module

CHECKPOINT_VERSION = 2


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    checkpoint = read_pickle(path)
    require_readable(checkpoint, path, CHECKPOINT_VERSION)
    if checkpoint["format_version"] == 1:
        checkpoint["data_version"] = 1
    return checkpoint


def describe_rows(corpus: Corpus) -> dict[str, Any]:
    """What a checkpoint records of the data. Ask before training: a stream's files may change."""
    return {"data": corpus.fingerprints(), "data_version": corpus.data_version}


def _stateful(trainer: pl.Trainer) -> dict[str, Any]:
    # Not the timer: trainer.max_time limits each start, not their sum.
    callbacks = [each for each in trainer.callbacks if not isinstance(each, Timer)]  # type: ignore[attr-defined]
    return {"precision": trainer.precision_plugin} | {each.state_key: each for each in callbacks}


def save_checkpoint(path: Path, module: Module, rows: dict[str, Any]) -> None:
    """Every process calls this, and the first one writes."""
    lanes = module.world.gather(
        {lane: each.cpu().clone() for lane, each in module.lanes.states.items()}
    )
    if module.world.rank:
        return
    blueprint, trainer = module.model.blueprint, module.trainer
    checkpoint = {
        "format_version": CHECKPOINT_VERSION,
        "model": json.dumps(blueprint.describe()),
        "tokenizer": blueprint.tokenizer.definition,
        **rows,
        "weights": module.model.state_dict(),
        "optimizer": trainer.optimizers[0].state_dict(),
        "lanes": {lane: state for part in lanes for lane, state in part.items()},
        "state": dataclasses.asdict(module.state),
        "global_step": module.state.step,
        "lightning": {
            key: state for key, each in _stateful(trainer).items() if (state := each.state_dict())
        },
    }
    with replacing(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch's zip writer buries the OS's error under its own
            raise error.__context__ or error from None


class Restore(pl.Callback):
    """Puts back what exists only once Lightning has set up. The weights are loaded earlier."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        self.checkpoint = checkpoint

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        saved, world = self.checkpoint, module.world
        trainer.optimizers[0].load_state_dict(saved["optimizer"])
        lanes = saved["lanes"].items()
        module.lanes.states = {
            n: each.to(world.device) for n, each in lanes if n % world.size == world.rank
        }
        for key, owner in _stateful(trainer).items():
            if key in saved["lightning"]:
                owner.load_state_dict(saved["lightning"][key])
        progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.total.ready = progress.total.completed = module.state.step  # trainer.global_step
        saved.clear()  # the rest is a second copy of the model
