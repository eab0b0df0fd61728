"""Writes that a crash cannot leave half done: write beside the target, then rename."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from plait.errors import PlaitError, RunFailed, require


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    # One writer holds each target, so a fixed name is safe and clears what a killed writer left.
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        yield partial
        partial.replace(target)
    except OSError as error:
        raise RunFailed(
            f"Could not write {target}: {error.strerror or error}. What was saved before is "
            "intact. Free some space or make the folder writable, then try again."
        ) from error
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        elif partial.exists():
            partial.unlink()


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `target` once it is whole."""
    with _staging(target) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing_by_name(target: Path) -> Iterator[Path]:
    """`replacing`, for a library that makes the file itself, by way of private files beside it."""
    scratch = target.with_name(f".{target.name}.scratch")
    with _staging(target) as partial:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch / target.name
            (scratch / target.name).chmod(scratch.stat().st_mode & 0o666)  # as the umask has it
            (scratch / target.name).replace(partial)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        with partial.open("rb") as file:
            os.fsync(file.fileno())


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which appears as `target` once it is whole."""
    with _staging(target) as partial:
        partial.mkdir()
        yield partial


def remove_folder(target: Path) -> None:
    """It is whole until it is gone."""
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(target.replace(partial))


def write_text(target: Path, text: str) -> None:
    with replacing(target) as file:
        file.write(text.encode())


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise PlaitError(f"{path} is missing. Copy or download the whole folder again.") from None
    except ValueError as error:
        raise PlaitError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from None


def require_new_folder(target: Path) -> None:
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{target} already exists and is not an empty folder. Name a new one.",
    )
