"""Every config key that is not a plugin's, with its default. None means "chosen for you"."""

import codecs
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from plait.contract.encoder_spec import PRETRAINED
from plait.errors import PlaitError, require, require_choice, require_positive, require_share

TOKENIZERS = ("auto", "wordpiece", "bpe", "word", "char")
SAMPLERS = ("grid", "tpe", "random")
SPLITS = ("train", "validation", "test")
LENGTHS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_tokens")
PRECISIONS = {
    "auto": "auto",
    "32": "32-true",
    "32-true": "32-true",
    "64": "64-true",
    "64-true": "64-true",
    "bf16": "bf16-mixed",
    "bf16-mixed": "bf16-mixed",
    "16": "16-mixed",
    "fp16": "16-mixed",
    "16-mixed": "16-mixed",
}


# Marks a dict of keys that plugins declare. A user writes them beside the section's own.
_FROM_PLUGINS = {"omegaconf_ignore": True}


@dataclass
class DataConfig:
    train: Any = None  # a file, folder, glob or list of them; with `hub`, a split
    validation: Any = None
    test: Any = None
    hub: str | None = None
    subset: str | None = None
    revision: str | None = None
    streaming: bool = False
    header: bool | None = None
    delimiter: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    unwrap: bool | None = None  # whether a text file's lines are joined into paragraphs
    unlabelled: Any = None  # a label, or a list of them, whose rows are left out
    max_length: int | None = None
    windows: bool | None = None  # whether a longer row is read whole, or cut
    holdout: float = 0.1
    shuffle_rows: int = 10_000
    readers: int | None = None  # the most parts that a stream is read in
    sources: dict[str, Any] = field(default_factory=dict)  # of a mixture, by name
    workers: int | None = None
    # For each of the task's fields, a column or a list of them.
    columns: dict[str, Any] = field(default_factory=dict, metadata=_FROM_PLUGINS)

    def __post_init__(self) -> None:
        require_positive("data.", self, "shuffle_rows", "readers")
        require(0 < self.holdout < 1, f"data.holdout={self.holdout} must be between 0 and 1.")
        require((self.workers or 0) >= 0, f"data.workers={self.workers} cannot be negative.")
        require(
            self.max_length is None or self.max_length >= 5,
            f"data.max_length={self.max_length} leaves no room for text. Use 5 or more.",
        )
        require(self.hub or not self.subset, "data.subset needs data.hub.")
        require(self.hub or not self.revision, "data.revision needs data.hub.")
        if self.delimiter in ("tab", r"\t"):
            self.delimiter = "\t"
        require(
            self.delimiter is None or len(self.delimiter) == 1,
            f"data.delimiter={self.delimiter} must be one character, or the word tab.",
        )
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise PlaitError(
                f"data.encoding={self.encoding} is not an encoding. Try gb18030, big5 or cp1252."
            ) from None


@dataclass
class TokenizerConfig:
    name: str = "auto"  # a pretrained model's own, otherwise wordpiece
    vocab_size: int | None = None
    lowercase: bool | None = None
    path: str | None = None
    revision: str | None = None
    add: list[str] | None = None  # tokens of the user's own

    def __post_init__(self) -> None:
        require_choice("tokenizer", self.name, TOKENIZERS)
        require_positive("tokenizer.", self, "vocab_size")
        require(self.path or not self.revision, "tokenizer.revision needs tokenizer.path.")


@dataclass
class OptimConfig:
    name: str = "adamw"
    lr: float | None = None
    weight_decay: float = 0.01
    warmup: float = 0.1
    schedule: str = "linear"
    clip: float | None = 1.0
    layer_decay: float = 1.0
    freeze_encoder: bool = False
    # The optimiser's and the schedule's.
    options: dict[str, Any] = field(default_factory=dict, metadata=_FROM_PLUGINS)

    def __post_init__(self) -> None:
        require_positive("optim.", self, "lr", "layer_decay")
        require_share("optim.", self, "warmup", "layer_decay")
        require(
            self.weight_decay >= 0 and (self.clip or 0) >= 0,
            "optim.weight_decay and optim.clip cannot be negative.",
        )


@dataclass
class TrainerConfig:
    """Lightning's own arguments. Steps and batches are always whole optimiser steps."""

    max_steps: int | None = None
    max_epochs: int | None = None
    max_tokens: int | None = None
    max_time: str | None = None
    min_steps: int | None = None
    accelerator: str = "auto"
    devices: Any = 1
    num_nodes: int = 1
    strategy: str = "auto"
    precision: str | None = None
    val_check_interval: Any = None
    check_val_every_n_epoch: int | None = None
    limit_train_batches: Any = None
    limit_val_batches: Any = None
    num_sanity_val_steps: int = 0
    fast_dev_run: bool = False
    log_every_n_steps: int = 10
    deterministic: bool | None = None
    benchmark: bool | None = None
    detect_anomaly: bool = False
    sync_batchnorm: bool = False
    profiler: str | None = None
    enable_progress_bar: bool = True
    enable_model_summary: bool = False

    def __post_init__(self) -> None:
        if self.max_steps == -1:  # Lightning's way to say "unset"
            self.max_steps = None
        for key in ("val_check_interval", "limit_train_batches", "limit_val_batches"):
            value = getattr(self, key)
            require(
                value is None
                or (isinstance(value, int) and value >= 0)
                or (isinstance(value, float) and 0 <= value <= 1),
                f"trainer.{key}={value} must be a whole number of steps, or a share of an epoch.",
            )
        require_positive("trainer.", self, "max_steps", "max_epochs", "max_tokens")
        require_positive("trainer.", self, "num_nodes", "log_every_n_steps")
        require_positive(
            "trainer.", self, "val_check_interval", "check_val_every_n_epoch", "limit_train_batches"
        )
        require_choice(
            "trainer.accelerator", self.accelerator, ("auto", "cpu", "gpu", "cuda", "mps")
        )
        require_choice(
            "trainer.strategy", self.strategy, ("auto", "ddp", "ddp_find_unused_parameters_true")
        )
        if self.precision is not None:
            require_choice("trainer.precision", self.precision, PRECISIONS)
            self.precision = PRECISIONS[self.precision]


MOVED_KEYS = {
    "trainer.accumulate_grad_batches": "batch_size for a whole step, and micro_batch_size",
    "trainer.gradient_clip_val": "optim.clip",
    "trainer.gradient_clip_algorithm": "optim.clip, which limits the norm",
    "trainer.logger": "loggers",
    "trainer.callbacks": "callbacks",
    "trainer.default_root_dir": "run_dir",
    "trainer.enable_checkpointing": "checkpoint.every_n_steps",
    "trainer.min_epochs": "trainer.min_steps",
    "hydra.run.dir": "run_dir",
    "hydra.sweep.dir": "run_dir",
}


@dataclass
class CheckpointConfig:
    every_n_steps: int | None = None
    every_n_minutes: float = 3.0
    keep_every_n_steps: int | None = None

    def __post_init__(self) -> None:
        require_positive(
            "checkpoint.", self, "every_n_steps", "every_n_minutes", "keep_every_n_steps"
        )


@dataclass
class EarlyStoppingConfig:
    patience: int | None = None  # validations without a better score
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        require_positive("early_stopping.", self, "patience")


@dataclass
class SweepConfig:
    name: str = "grid"
    trials: int = 20
    parallel: int = 1
    prune: bool = True
    startup_trials: int = 5
    space: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("sweep", self.name, SAMPLERS)
        require_positive("sweep.", self, "trials", "parallel", "startup_trials")


@dataclass
class Config:
    encoder: dict[str, Any] = field(default_factory=dict)  # a plugin's `name` and its options
    task: dict[str, Any] = field(default_factory=dict)
    adapter: dict[str, Any] = field(default_factory=dict)  # empty if there is none
    data: DataConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    batch_size: int = 32
    batch_tokens: int | None = None  # in place of `batch_size`
    micro_batch_size: int | None = None
    micro_batch_tokens: int | None = None
    compile: bool = False
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    monitor: str | None = None
    score_test: bool = True  # a sweep turns it off in its trials
    refit: bool | None = None  # train again with the held-out rows; off in a sweep's trials too
    linear_baseline: bool = True
    early_stopping: EarlyStoppingConfig = field(default_factory=EarlyStoppingConfig)
    loggers: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)
    sweep: SweepConfig = field(default_factory=SweepConfig)
    seed: int = 0
    run_dir: str | None = None
    resume: str | None = None
    branch: str | None = None  # the checkpoint that this run began from

    def __post_init__(self) -> None:
        require_positive("", self, "batch_size", "micro_batch_size", "micro_batch_tokens")
        require_positive("", self, "batch_tokens")
        require(0 <= self.seed < 2**32, f"seed={self.seed} must be from 0 to {2**32 - 1}.")

    @property
    def is_pretrained(self) -> bool:
        return bool(self.encoder["name"] == PRETRAINED)


def as_dict(config: Config) -> dict[str, Any]:
    """The config as a user would write it."""
    values = asdict(config)
    values["data"] |= values["data"].pop("columns")
    values["optim"] |= values["optim"].pop("options")
    return values


def with_values(config: Config, values: dict[str, Any]) -> Config:
    """A copy with these dotted keys replaced. A config is never changed in place."""
    for key, value in values.items():
        name, _, inner = key.partition(".")
        if inner:
            section = getattr(config, name)
            change = {inner: value}
            value = section | change if isinstance(section, dict) else replace(section, **change)
        config = replace(config, **{name: value})
    return config
