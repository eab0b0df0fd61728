"""A cache of folders, each named by a hash of everything that went into it.

An entry's manifest lists its files' checksums. A process that uses the entry holds a shared lock
on the manifest, and only an entry that nobody holds is evicted.
"""

import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import xxhash
from filelock import FileLock

from plait.console import say
from plait.errors import PlaitError, require
from plait.files import new_folder, write_json
from plait.source_code import code_hash

KINDS = (
    "rows",
    "tokenizers",
    "examples",
    "baselines",
    "tables",
)  # nothing else there is ever removed
MANIFEST = "manifest.json"
DEFAULT_GIGABYTES = "20"
_ENTRY = re.compile(r"\.?([0-9a-f]{24})(\.partial)?")  # or what a killed builder left

_held: dict[Path, IO[bytes]] = {}


def cache_root() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("PLAIT_CACHE") or home / "plait").expanduser()


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


@functools.cache
def _own_code() -> str:
    """Another version of the readers may read the same file differently."""
    core = Path(__file__).parent.parent
    stages = ("contract", "sources", "data", "tokenization")
    files = sorted(path for stage in stages for path in core.glob(f"{stage}/*.py"))
    return digest([code_hash(path) for path in files])


def cached(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder for `key`. If it is missing or damaged, one process fills it while others wait."""
    folder = cache_root() / kind / digest(_own_code(), key)
    if _hold(folder):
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
        if _hold(folder):
            return folder
        if folder.exists():
            say(f"The cache entry {folder} is damaged, so it is built again.")
            shutil.rmtree(folder)
        with new_folder(folder) as partial:
            build(partial)
            write_json(partial / MANIFEST, _checksums(partial))
        require(_hold(folder), f"{folder} reads back wrongly. Set PLAIT_CACHE to another disk.")
    return folder


def release_cache() -> None:
    """Let the entries that this process has used be evicted."""
    while _held:
        _held.popitem()[1].close()


def _checksums(folder: Path) -> dict[str, str]:
    found = {}
    for path in sorted(folder.iterdir()):
        if path.name != MANIFEST and not path.name.startswith("."):
            with path.open("rb") as file:
                found[path.name] = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type,unused-ignore]
    return found


def _hold(folder: Path) -> bool:
    """Mark an entry as in use. Returns whether it is there, and whole."""
    try:
        manifest = _held[folder] = (folder / MANIFEST).open("rb")
        with suppress(OSError):  # a file system with no locks, on which nothing is evicted either
            fcntl.flock(manifest, fcntl.LOCK_SH)
        whole = bool(json.load(manifest) == _checksums(folder))
    except (OSError, ValueError):
        return False
    with suppress(OSError):  # a read-only cache
        os.utime(folder)
    return whole


def _size_limit() -> float:
    named = os.environ.get("PLAIT_CACHE_GB") or DEFAULT_GIGABYTES
    require(
        re.fullmatch(r"\d*\.?\d+", named), f"PLAIT_CACHE_GB={named} must be a number, such as 50."
    )
    return float(named) * 1e9


def trim_cache() -> None:
    """Remove the entries that were used longest ago, until the rest fit.

    Call it once all that a command needs is held, or that could be what is removed.
    """
    limit, entries = _size_limit(), []
    for folder in (each for kind in KINDS for each in cache_root().glob(f"{kind}/*")):
        with suppress(OSError):  # another process has just removed it
            if _ENTRY.fullmatch(folder.name):
                size = sum(each.stat().st_size for each in folder.iterdir())
                entries.append((folder.stat().st_mtime_ns, size, folder))
    total = sum(size for _, size, _ in entries)
    for _, size, folder in sorted(entries):
        if total > limit and _remove_if_unused(folder):
            total -= size


def _remove_if_unused(folder: Path) -> bool:
    builders_lock = folder.with_name(_ENTRY.sub(r"\1.lock", folder.name))
    try:
        with FileLock(builders_lock, timeout=0), (folder / MANIFEST).open("ab") as manifest:
            fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    except OSError:
        return False
    return True
