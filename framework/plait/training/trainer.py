"""Lightning's Trainer, with the loggers and callbacks that the config names."""

import inspect
from collections.abc import Iterator
from typing import Any

import pytorch_lightning as pl
import torch
from hydra.utils import get_object
from lightning_fabric.plugins.environments import (  # type: ignore[attr-defined]
    LightningEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from plait.config.schema import Config
from plait.errors import PlaitError, require
from plait.processes.world import World
from plait.training.folder import RunFolder

# Handed over unchanged. The rest of `trainer.*` is counted in whole steps by Plait itself.
PASSED_ON = (
    *("max_time", "min_steps", "num_sanity_val_steps", "log_every_n_steps", "deterministic"),
    *("benchmark", "detect_anomaly", "sync_batchnorm", "profiler", "enable_model_summary"),
)


def build_extensions(key: str, entries: dict[str, Any], folder: RunFolder) -> Iterator[Any]:
    base = {"loggers": Logger, "callbacks": pl.Callback}[key]
    for name, entry in entries.items():
        if entry is None:
            continue
        require(
            isinstance(entry, dict) and "_target_" in entry,
            f"There is no key {key}.{name}. To add one, set {key}.{name}._target_ to its class.",
        )
        options = {option: value for option, value in entry.items() if option != "_target_"}
        try:
            kind = get_object(entry["_target_"])
            # A config may come from someone else's run folder, so it cannot call just anything.
            require(
                isinstance(kind, type) and issubclass(kind, base),
                f"{key}.{name}._target_={entry['_target_']} is not a pytorch_lightning "
                f"{base.__name__}.",
            )
            if "save_dir" in inspect.signature(kind).parameters:
                options.setdefault("save_dir", str(folder.path.absolute()))
            yield kind(**options)
        except (ImportError, TypeError, ValueError) as error:
            raise PlaitError(f"{key}.{name} could not be built: {error}") from None


def default_precision(device: torch.device) -> str:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if has_bf16 else "32-true"


def build_trainer(
    config: Config,
    world: World,
    folder: RunFolder,
    loggers: list[Logger],
    callbacks: list[pl.Callback],
) -> pl.Trainer:
    options: dict[str, Any] = {key: getattr(config.trainer, key) for key in PASSED_ON}
    if torch.distributed.is_initialized():
        options["strategy"] = DDPStrategy(
            # Lightning looks up only this process's own entry.
            parallel_devices=[world.device] * world.local_size,
            cluster_environment=TorchElasticEnvironment(),
            find_unused_parameters="unused" in config.trainer.strategy,
            gradient_as_bucket_view=True,
        )
        options |= {"devices": world.local_size, "num_nodes": world.size // world.local_size}
    else:
        # A named environment keeps Lightning from finding a cluster of its own.
        options |= {"strategy": SingleDeviceStrategy(world.device), "devices": 1}
        options["plugins"] = [LightningEnvironment()]
    return pl.Trainer(
        accelerator=world.device.type,
        precision=config.trainer.precision or default_precision(world.device),  # type: ignore[arg-type]
        max_epochs=1,
        # The keeper decides when to validate. These make callbacks act then, not at the very end.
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
