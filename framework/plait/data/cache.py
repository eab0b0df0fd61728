"""A cache of folders, each named by a hash of everything that went into it."""

import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from plait.errors import PlaitError
from plait.files import new_folder


def cache_root() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("PLAIT_CACHE") or home / "plait").expanduser()


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


@functools.cache
def _own_code() -> str:
    """Another version of the readers may read the same file differently."""
    core = Path(__file__).parent.parent
    files = sorted(
        path for stage in ("reading", "data", "tokenization") for path in core.glob(f"{stage}/*.py")
    )
    return digest([path.read_text(encoding="utf-8") for path in files])


def cached(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder for `key`. If it is missing, one process fills it while any others wait."""
    folder = cache_root() / kind / digest(_own_code(), key)
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock")).acquire()
    except OSError as error:
        raise PlaitError(
            f"Could not write to the cache {folder.parent}: {error.strerror}. "
            "Set PLAIT_CACHE to a writable folder."
        ) from None
    with lock:
        if not folder.is_dir():
            with new_folder(folder) as partial:
                build(partial)
    return folder
