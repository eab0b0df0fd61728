"""The loggers and callbacks that the config names. One that would not work here is refused."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from hydra.utils import get_object
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers import Logger

from plait.contract.discovery import find_in_plugins
from plait.engine.folder import RunFolder
from plait.errors import PlaitError, require

_ONE_EPOCH = "It counts epochs, and to Lightning a whole run is one."
# These are refused with their subclasses.
UNSUITED: dict[type, str] = {
    stock.StochasticWeightAveraging: f"{_ONE_EPOCH} Use WeightAveraging or EMAWeightAveraging.",
    stock.BaseFinetuning: f"{_ONE_EPOCH} Use optim.freeze_encoder or optim.layer_decay.",
    stock.ModelPruning: f"{_ONE_EPOCH} Prune the model that plait.load gives.",
    stock.GradientAccumulationScheduler: "Use batch_size and micro_batch_size.",
    stock.BatchSizeFinder: "The batch size is part of the experiment. Lower micro_batch_size.",
    stock.LearningRateFinder: "Sweep the rate instead, as in -m optim.lr=1e-4,3e-4,1e-3.",
    stock.BasePredictionWriter: "Training predicts nothing. Use plait predict.",
    stock.OnExceptionCheckpoint: "Plait saves by itself when it is stopped. Leave it out.",
    stock.ProgressBar: "Plait draws its own bar. Leave it out.",
}
# These do nothing without code, which a subclass can supply and a config cannot.
EMPTY = (stock.Callback, stock.Checkpoint, stock.LambdaCallback, stock.ThroughputMonitor)
# Options of the callbacks that do work, and the values of each that do.
SUITED_VALUES: dict[type, dict[str, tuple[Any, ...]]] = {
    stock.EarlyStopping: {"check_on_train_epoch_end": (None, False)},
    stock.EMAWeightAveraging: {"update_starting_at_epoch": (None,)},
    stock.LearningRateMonitor: {"logging_interval": (None, "step")},
    stock.ModelCheckpoint: {
        "every_n_epochs": (None, 0, 1),
        "save_on_train_epoch_end": (None, False),
        "train_time_interval": (None,),
    },
    stock.Timer: {"interval": ("step",)},
}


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
            kind: Any = find_in_plugins(str(entry["_target_"])) or get_object(entry["_target_"])
            # A config may come from someone else's run folder, so it cannot call just anything.
            require(
                isinstance(kind, type) and issubclass(kind, base),
                f"{key}.{name}._target_={entry['_target_']} is not a pytorch_lightning "
                f"{base.__name__}.",
            )
            _require_suited(f"{key}.{name}", kind, options)
            yield kind(**_placed(f"{key}.{name}", kind, options, folder))
        except (ImportError, TypeError, ValueError, MisconfigurationException) as error:
            raise PlaitError(f"{key}.{name} could not be built: {error}") from None


def _require_suited(key: str, kind: type, options: dict[str, Any]) -> None:
    refusal = f"{key}: {kind.__name__} does not work in Plait."
    require(kind not in EMPTY, f"{refusal} It needs code: name a subclass of your own.")
    for base in kind.__mro__:
        require(base not in UNSUITED, f"{refusal} {UNSUITED.get(base)}")
        for option, values in SUITED_VALUES.get(base, {}).items():
            require(
                option not in options or options[option] in values,
                f"{key}.{option}={options.get(option)} does not work in Plait, whose runs are "
                "counted in steps. Leave it out.",
            )


def _placed(key: str, kind: type, options: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """The options, with whatever the extension writes put in the run's folder."""
    parameters, path = inspect.signature(kind).parameters, folder.path.absolute()
    if "save_dir" in parameters:
        return {"save_dir": str(path)} | options
    if issubclass(kind, stock.ModelCheckpoint) and "dirpath" in parameters:
        # With no logger its own choice is checkpoints/, where its last.ckpt would replace ours.
        chosen = options.get("dirpath") or str(path / "lightning")
        require(
            Path(chosen).expanduser().resolve() != folder.checkpoint.parent.resolve(),
            f"{key}.dirpath={chosen} holds Plait's own checkpoint. Name another folder.",
        )
        return options | {"dirpath": chosen}
    return options
