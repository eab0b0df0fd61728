"""A run's folder: naming it, and making sure that no other run has it."""

import datetime
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from plait.config.compose import to_yaml
from plait.config.schema import Config
from plait.data.cache import digest
from plait.errors import PlaitError

LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.json"  # written last: it marks a finished run
        self.history = self.path / "history.json"
        self.model = self.path / "model"
        self.scored_model = self.path / "scored_model"  # what model/ was, before a refit
        self.refit_checkpoint = self.path / "checkpoints" / "refit.ckpt"
        self.checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.log = self.path / "train.log"

    @classmethod
    def of_model(cls, name: str) -> "RunFolder":
        """The run that a run folder or a model folder is of, if it is of any."""
        path = Path(name).expanduser()
        return cls(path.parent if (path / "model.json").is_file() else path)

    def kept_checkpoint(self, step: int) -> Path:
        return self.checkpoint.with_name(f"step-{step}.ckpt")

    def is_unused(self) -> bool:
        return not self.path.exists() or (
            self.path.is_dir()
            and all(each.name == LOCK or each.suffix == ".partial" for each in self.path.iterdir())
        )


def new_folder_for(config: Config, label: str) -> Path:
    """A new folder under runs/. A SLURM job gets the same one each time it is requeued."""
    if job := os.environ.get("SLURM_JOB_ID"):
        path = Path("runs", f"{label}-job{job}-{digest(to_yaml(config))[:6]}")
        if not RunFolder(path).metrics.exists():
            return path
    stem = f"{label}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    for number in itertools.count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with _writable(path), suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


@contextmanager
def _writable(path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise PlaitError(
            f"{path} is in use by a run that is still going. Name another run_dir."
        ) from None
    except OSError as error:
        raise PlaitError(
            f"Could not write to {path}: {error.strerror}. Name a writable folder with run_dir."
        ) from None


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Keep other runs out of a folder. If nothing gets written there, leave no trace."""
    with _writable(path):
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / LOCK).acquire(timeout=3)  # the ranks of a killed run need a moment
    try:
        with lock:
            yield
    finally:
        if RunFolder(path).is_unused():
            with suppress(OSError):
                (path / LOCK).unlink(missing_ok=True)
                path.rmdir()
