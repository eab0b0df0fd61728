"""One run on one of its processes, from the config to the finished folder."""

from contextlib import ExitStack
from typing import Any

import pytorch_lightning as pl
import torch

from plait.config.compose import to_yaml
from plait.config.schema import Config
from plait.console import logging_to, quiet_libraries, say
from plait.data.cache import release_cache
from plait.data.steps import Collator
from plait.engine.best_model import BestModel
from plait.engine.checkpoint import Restore, read_checkpoint
from plait.engine.checkpointer import Checkpointer
from plait.engine.datamodule import DataModule
from plait.engine.divergence import require_finite, require_near_baseline
from plait.engine.folder import RunFolder, holding
from plait.engine.logs import TRAINING_METRICS, Logs
from plait.engine.module import Module
from plait.engine.plan import Prepared
from plait.engine.probe import probe
from plait.engine.processes.world import World
from plait.engine.progress import Progress
from plait.engine.rate import RateSchedule
from plait.engine.scoring import Scorer, score
from plait.engine.state import RunState
from plait.engine.trainer import build_trainer, lightning_errors
from plait.engine.validation import Validator
from plait.errors import RunFailed, counted, require, require_choice
from plait.files import write_json, write_text
from plait.model.folder import load_weights
from plait.model.precision import steady_attention
from plait.run.defaults import settle
from plait.run.extensions import build_extensions, require_monitored
from plait.run.preparation import prepare
from plait.run.report import draw_pictures, print_report
from plait.run.resuming import require_usable
from plait.run.revisions import pin_revisions


def run(config: Config, folder: RunFolder, world: World) -> None:
    with ExitStack() as stack:
        stack.enter_context(quiet_libraries())
        stack.enter_context(steady_attention())
        stack.callback(release_cache)
        if world.rank == 0:
            stack.enter_context(holding(folder.path))
        require_usable(folder, config, settled=False)
        loggers = list(build_extensions("loggers", config.loggers, folder))
        callbacks = list(build_extensions("callbacks", config.callbacks, folder))
        checkpoint = read_checkpoint(folder.checkpoint)
        pin_revisions(config, folder)
        state = RunState(**checkpoint["state"]) if checkpoint else RunState()
        prepared = prepare(config, checkpoint)
        data = DataModule(config, prepared, world, state)
        data.steps = settle(
            config, prepared.model, None if prepared.corpus.stream else data.plan.steps_per_epoch
        )
        scores = _ready(config, prepared, data)
        require_monitored(callbacks, [*TRAINING_METRICS, *(f"validation/{n}" for n in scores)])
        require_usable(folder, config, settled=True)

        validation = prepared.examples["validation"]
        module = Module(config, prepared.model, world, folder, state, data.steps, validation.rows)
        every = config.trainer.val_check_interval
        every = every or (config.trainer.check_val_every_n_epoch or 1) * data.plan.steps_per_epoch
        best = BestModel(module, validation)
        logs = Logs(module)
        checkpointer = Checkpointer(module, prepared.corpus, logs)
        validator = Validator(module, best, checkpointer, logs, every)
        data.fetch = checkpointer.fetch
        restore = [Restore(checkpoint)] if checkpoint else []
        progress = Progress(state, data.steps, config.trainer.enable_progress_bar)
        callbacks = [checkpointer, *restore, RateSchedule(), best, *callbacks, validator, progress]
        with lightning_errors():
            trainer = build_trainer(config, world, folder, loggers, callbacks)

        world.gather(None)  # everyone has looked at the folder before anyone writes to it
        if world.rank == 0:
            config.run_dir, config.resume = str(folder.path), None
            write_text(folder.config, to_yaml(config))
            stack.enter_context(logging_to(folder.log))
        validator.write_history()  # a crash may have left it behind the checkpoint, or ahead
        try:
            if not validator.is_done():
                _announce(config, module, trainer, folder)
                with data.workers, lightning_errors():
                    trainer.fit(module, datamodule=data)
            with trainer.precision_plugin.forward_context():
                metrics = _final_metrics(module, prepared, best)
            if world.rank == 0:
                draw_pictures(folder, state, best.monitor, metrics)
                write_json(folder.metrics, metrics)
                print_report(folder, prepared, metrics)
        except RunFailed as error:
            say(str(error), show=False)
            raise
        world.gather(None)


def _ready(config: Config, prepared: Prepared, data: DataModule) -> list[str]:
    """Try the model on a row or two, and settle which parameters train.

    Returns the names of the scores that can be monitored, if anything is to be chosen among them.
    """
    model, first = prepared.model, data.validation[0]
    made = data.state.step
    scored = any(each["step"] == made for each in data.state.validations)
    require(
        made < data.steps or (made == data.steps and scored),
        f"This run has made {counted(made, 'step')} already, so it cannot end at {data.steps:,}. "
        f"To finish it at once, set trainer.max_steps={made + 1}.",
    )
    trial = Collator(model.task, False)(first._replace(examples=first.examples[:2]))
    probe(model, trial.batches[0])
    frozen = {name for name, each in model.named_parameters() if not each.requires_grad}
    # A constant that is frozen at zero, like a bias that a formula lacks, waits for no training.
    constant = {
        name for name, each in model.named_parameters() if name in frozen and not each.any()
    }
    modules = {name.rpartition(".")[0] for name in frozen - constant}
    untrained = model.blueprint.untrained
    model.blueprint.untrained = tuple(
        n for n in untrained if n in frozen and n.rpartition(".")[0] in modules
    )
    if config.optim.freeze_encoder:  # only now: what the head learns to read is part of the model
        model.encoder.requires_grad_(False)
    scores = []
    if config.monitor != model.task.objective or config.callbacks:
        scorer = Scorer(model.eval(), World(torch.device("cpu")))
        scorer.update(trial)
        scores = [
            name
            for name, value in scorer.metrics(0).items()
            if isinstance(value, float | None) and not name.startswith("baseline_")
        ]
        require_choice("monitor", config.monitor, {*scores, model.task.objective})
    model.train()
    if config.compile:
        model.encoder.compile_layers()
    return scores


def _announce(config: Config, module: Module, trainer: pl.Trainer, folder: RunFolder) -> None:
    model, world, done = module.model, module.world, module.state.step
    size = sum(each.numel() for each in model.parameters() if each.requires_grad)
    say(
        f"Training {model.encoder.name} ({size:,} parameters) on {model.task.name}: "
        f"{counted(module.steps, 'step')} of {counted(config.batch_size, 'row')}, "
        f"{config.optim.name} at {config.optim.lr:g}, {world.size} × {world.device.type}, "
        f"{trainer.precision}."
    )
    say(f"Resuming {folder.path} after step {done:,}." if done else f"Writing to {folder.path}")


def _final_metrics(module: Module, prepared: Prepared, best: BestModel) -> dict[str, Any]:
    config, model, world, state = module.config, module.model, module.world, module.state
    examples, folder = prepared.examples, module.folder

    def scored(name: str) -> dict[str, Any]:
        return score(model, examples[name], world, config)

    limited = state.limits[-1] is not None or config.trainer.limit_val_batches is not None
    last = scored("validation") if limited else state.last
    require_finite(module, last["loss"], "validation loss")
    require_near_baseline(module, last)
    world.gather(None)  # model/ is written
    best_step = load_weights(model.to(world.device).eval(), folder.model)
    train = {"rows": examples["train"].rows, "tokens": state.tokens, "seconds": state.seconds}
    if prepared.corpus.stream:
        train["rows"] = state.step * config.batch_size
    metrics = {
        "step": state.step,
        "best_step": best_step,
        "train": train
        | {"loss": state.losses[-1][1], "tokens_per_second": state.tokens_per_second},
        "validation": last if best.is_latest else scored("validation"),
        "validation_last": last,
    }
    return metrics | ({"test": scored("test")} if "test" in examples and config.score_test else {})
