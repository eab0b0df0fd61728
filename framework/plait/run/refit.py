"""A second run of the same settings, which also trains on the rows that were held out.

Its weights replace those of model/, and the model that validation scored moves to scored_model/.
That folder appears first, so whatever a crash interrupts, the scored model is never lost.
"""

import math
import shutil
import sys
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl

from plait.console import command, muted, say
from plait.contract.batch import Records
from plait.engine.checkpoint import Restore, read_checkpoint
from plait.engine.checkpointer import Checkpointer
from plait.engine.datamodule import DataModule
from plait.engine.folder import RunFolder
from plait.engine.logs import Logs
from plait.engine.module import Module
from plait.engine.plan import Plan
from plait.engine.processes.world import World
from plait.engine.progress import Progress
from plait.engine.rate import RateSchedule
from plait.engine.trainer import build_trainer, lightning_errors
from plait.errors import PlaitError, counted, require
from plait.files import new_folder, remove_folder, replacing_by_name
from plait.interop.opening import open_model
from plait.model.folder import WEIGHTS, save_model
from plait.model.model import Model
from plait.run.blueprints import inherited_blueprint
from plait.run.planning import assemble


class _Unscored(pl.Callback):
    """No row is left to validate on, so what follows a step is only logging and saving."""

    def __init__(self, logs: Logs, checkpointer: Checkpointer) -> None:
        self.logs, self.checkpointer = logs, checkpointer

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        trainer.val_check_batch = sys.maxsize
        if module.state.step == module.steps:
            self.checkpointer.save()
        elif module.state.step % module.config.trainer.log_every_n_steps == 0:
            self.logs.log_training()
        self.checkpointer.between_steps()


def is_refitted(folder: RunFolder) -> bool:
    return folder.scored_model.exists() and not folder.refit_checkpoint.exists()


def undo_refit(folder: RunFolder) -> None:
    """Before the first run goes on, since it compares its new models with that in model/."""
    if folder.scored_model.exists():
        folder.metrics.unlink(missing_ok=True)
        with replacing_by_name(folder.model / WEIGHTS) as partial:
            shutil.copyfile(folder.scored_model / WEIGHTS, partial)
        remove_folder(folder.scored_model)
    folder.refit_checkpoint.unlink(missing_ok=True)


def refit(first: Plan, made: int, records: Records, world: World, folder: RunFolder) -> None:
    """It goes as far as `made` steps of `first`, whose model there gave these `records`."""
    checkpoint = read_checkpoint(folder.refit_checkpoint)
    splits = {"train": first.corpus.whole_train, "validation": first.corpus.splits["validation"]}
    config, corpus = first.config, replace(first.corpus, splits=splits)
    config = replace(config, trainer=replace(config.trainer, max_time=None, num_sanity_val_steps=0))
    with muted():
        source = None if checkpoint else _source(first, folder)
        plan = assemble(config, first.model.blueprint, corpus, source, checkpoint, world)
        del source
    state = plan.state
    plan = replace(plan, steps=max(state.step, math.ceil(plan.steps * made / first.steps)))

    module = Module(plan, world, folder)
    logs = Logs(module)
    checkpointer = Checkpointer(module, corpus, logs, folder.refit_checkpoint)
    data = DataModule(plan, world, state, checkpointer.fetch)
    callbacks = [checkpointer, *([Restore(checkpoint)] if checkpoint else []), RateSchedule()]
    callbacks += [_Unscored(logs, checkpointer)]
    callbacks += [Progress(state, plan.steps, config.trainer.enable_progress_bar)]
    if state.step < plan.steps:
        say(
            f"Training again on all {counted(corpus.whole_train.rows, 'row')}, the held-out ones "
            f"too: {counted(plan.steps, 'step')}. To skip this, set refit=false."
        )
        with data.workers, lightning_errors():
            build_trainer(plan, world, folder, [], callbacks).fit(module, datamodule=data)
    plan.model.task.tune(plan.model.head, records)
    world.gather(None)  # everyone has read the checkpoint, and the last one is written
    if world.rank == 0:
        folder.metrics.unlink(missing_ok=True)
        if not folder.scored_model.exists():
            with new_folder(folder.scored_model) as partial:
                shutil.copytree(folder.model, partial, dirs_exist_ok=True)
        save_model(plan.model, folder.model, state.step)
        folder.refit_checkpoint.unlink()
    world.gather(None)


def _source(first: Plan, folder: RunFolder) -> Model | None:
    config = first.config
    if not config.is_pretrained:
        return None
    try:
        source = open_model(config.encoder["path"], config.encoder["revision"])
        tokenizer = inherited_blueprint(config, source).tokenizer
        is_same = tokenizer.fingerprint == first.model.tokenizer.fingerprint
        require(is_same, f"{config.encoder['path']} has changed since this run began.")
    except PlaitError as error:
        finish = command("train", f"resume={folder.path}", "refit=false")
        raise PlaitError(f"{error} To finish the run without a refit: {finish}") from None
    return source
