"""Lightning's Trainer, set up for a run whose steps Plait counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments import (  # type: ignore[attr-defined]
    LightningEnvironment,
    TorchElasticEnvironment,
)
from lightning_fabric.utilities.exceptions import MisconfigurationException
from lightning_fabric.utilities.spike import TrainingSpikeException
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from plait.engine.folder import RunFolder
from plait.engine.plan import Plan
from plait.engine.processes.world import World
from plait.errors import PlaitError, RunFailed
from plait.model.precision import choose_precision

# Handed over unchanged. The rest of `trainer.*` is counted in whole steps by Plait itself.
PASSED_ON = (
    *("max_time", "min_steps", "num_sanity_val_steps", "log_every_n_steps", "deterministic"),
    *("benchmark", "detect_anomaly", "sync_batchnorm", "profiler", "enable_model_summary"),
)


def build_trainer(
    plan: Plan,
    world: World,
    folder: RunFolder,
    loggers: list[Logger],
    callbacks: list[pl.Callback],
) -> pl.Trainer:
    config = plan.config
    options: dict[str, Any] = {key: getattr(config.trainer, key) for key in PASSED_ON}
    if torch.distributed.is_initialized():
        some_sit_out = "unused" in config.trainer.strategy or plan.model.task.trains_whole_encoder
        options["strategy"] = DDPStrategy(
            # Lightning looks up only this process's own entry.
            parallel_devices=[world.device] * world.local_size,
            cluster_environment=TorchElasticEnvironment(),
            find_unused_parameters=some_sit_out,
            gradient_as_bucket_view=True,
        )
        options |= {"devices": world.local_size, "num_nodes": world.size // world.local_size}
    else:
        # A named environment keeps Lightning from finding a cluster of its own.
        options |= {"strategy": SingleDeviceStrategy(world.device), "devices": 1}
        options["plugins"] = [LightningEnvironment()]
    return pl.Trainer(
        accelerator=world.device.type,
        precision=choose_precision(config.trainer.precision, world.device, training=True),  # type: ignore[arg-type]
        max_epochs=1,
        # The Validator decides when. These make callbacks act then, and not at the very end.
        val_check_interval=1,
        check_val_every_n_epoch=None,
        logger=loggers or False,
        callbacks=callbacks,
        default_root_dir=folder.path,
        enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
        enable_progress_bar=False,
        use_distributed_sampler=False,
        inference_mode=False,
        **options,
    )


@contextmanager
def lightning_errors() -> Iterator[None]:
    """Lightning's own refusals and alarms, as short messages."""
    try:
        yield
    except MisconfigurationException as error:
        raise PlaitError(f"Lightning refuses these settings: {error}") from None
    except TrainingSpikeException as error:
        raise RunFailed(f"SpikeDetection stopped the run: {error}") from None
