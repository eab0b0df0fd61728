"""One run on one of its processes, from the config to the finished folder."""

from contextlib import ExitStack

import pytorch_lightning as pl

from plait.config.compose import to_yaml
from plait.config.plugin_keys import optim_plugins
from plait.config.schema import Config, with_values
from plait.console import logging_to, quiet_libraries, say
from plait.data.cache import release_cache
from plait.engine.best_model import BestModel
from plait.engine.checkpoint import Restore, read_checkpoint
from plait.engine.checkpointer import Checkpointer
from plait.engine.datamodule import DataModule
from plait.engine.folder import RunFolder, holding
from plait.engine.logs import Logs
from plait.engine.module import Module
from plait.engine.optim import rate_share
from plait.engine.plan import Plan
from plait.engine.processes.world import World
from plait.engine.progress import Progress
from plait.engine.rate import RateSchedule
from plait.engine.trainer import build_trainer, lightning_errors
from plait.engine.validation import Validator
from plait.errors import RunFailed, counted, require
from plait.files import write_text
from plait.model.precision import steady_attention
from plait.run.branching import parent_checkpoint
from plait.run.extensions import build_extensions
from plait.run.finishing import finish
from plait.run.monitoring import require_monitorable
from plait.run.planning import make_plan
from plait.run.refit import undo_refit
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
        is_branching = config.branch and not checkpoint
        checkpoint = parent_checkpoint(config) if is_branching else checkpoint
        plan = make_plan(pin_revisions(config, folder), checkpoint, world)
        state = plan.state
        _require_steps_left(plan, bool(is_branching))
        require_monitorable(plan, callbacks)
        require_usable(folder, plan.config, settled=True)

        module = Module(plan, world, folder)
        best = BestModel(module, plan.examples)
        logs = Logs(module)
        checkpointer = Checkpointer(module, plan.corpus, logs, folder.checkpoint)
        validator = Validator(module, best, checkpointer, logs, plan.validation_interval)
        data = DataModule(plan, world, state, checkpointer.fetch)
        restore = [Restore(checkpoint)] if checkpoint else []
        progress = Progress(state, plan.steps, config.trainer.enable_progress_bar)
        callbacks = [checkpointer, *restore, RateSchedule(), best, *callbacks, validator, progress]
        with lightning_errors():
            trainer = build_trainer(plan, world, folder, loggers, callbacks)

        world.gather(None)  # everyone has looked at the folder before anyone writes to it
        if world.rank == 0:
            place = {"run_dir": str(folder.path), "resume": None}
            write_text(folder.config, to_yaml(with_values(plan.config, place)))
            stack.enter_context(logging_to(folder.log))
        validator.write_history()  # a crash may have left it behind the checkpoint, or ahead
        try:
            if not validator.is_done():
                if world.rank == 0:
                    undo_refit(folder)
                world.gather(None)
                _announce(plan, module, trainer, bool(is_branching))
                with data.workers, lightning_errors():
                    trainer.fit(module, datamodule=data)
                trainer.optimizers = []  # a refit has a use for their memory
            finish(config, plan, module, best, trainer.precision_plugin.forward_context)
        except RunFailed as error:
            say(str(error), show=False)
            raise
        world.gather(None)


def _require_steps_left(plan: Plan, is_branching: bool) -> None:
    state, made = plan.state, plan.state.step
    require(
        made < plan.steps or not is_branching,
        f"The checkpoint is from step {made:,}, after {state.tokens:,} tokens, and the branch "
        f"would end at step {plan.steps:,}. Its length counts from the parent's start, so raise "
        "trainer.max_steps or trainer.max_tokens.",
    )
    scored = any(each["step"] == made for each in state.validations)
    require(
        made < plan.steps or (made == plan.steps and scored),
        f"This run has made {counted(made, 'step')} already, so it cannot end at {plan.steps:,}. "
        f"To finish it at once, set trainer.max_steps={made + 1}.",
    )


def _announce(plan: Plan, module: Module, trainer: pl.Trainer, is_branching: bool) -> None:
    config, folder = plan.config, module.folder
    model, world, done = module.model, module.world, module.state.step
    size = sum(each.numel() for each in model.parameters() if each.requires_grad)
    say(
        f"Training {model.encoder.name} ({size:,} parameters) on {model.task.name}: "
        f"{counted(module.steps, 'step')} of {plan.step_size}, "
        f"{config.optim.name} at {config.optim.lr:g}, {world.size} × {world.device.type}, "
        f"{trainer.precision}."
    )
    if is_branching:
        schedule = optim_plugins(config.optim)[1]
        share = rate_share(schedule, config.optim.warmup, plan.state, plan.steps)
        left = (plan.steps - done) / (plan.steps + plan.state.lead)
        say(
            f"Branching from {config.branch} after step {done:,}, at {share:.0%} of that rate, "
            f"for the last {left:.1%} of the run."
        )
    is_resuming = done and not is_branching
    say(
        f"Resuming {folder.path} after step {done:,}."
        if is_resuming
        else f"Writing to {folder.path}"
    )
