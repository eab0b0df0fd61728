"""Keeping a run's peak memory down where it copies the model."""

import ctypes
import platform


def release_freed_memory() -> None:
    """The heap keeps what training frees, in gaps that a large tensor would come on top of."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
