"""Settings of the whole process that make it faster, and that a library has to take back."""

import ctypes
import gc
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # from malloc.h
HUGE_HEAP = 4 << 30  # bytes of address space, which cost nothing until they are used
KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")

_is_tuned = False


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


@contextmanager
def tuned_memory() -> Iterator[None]:
    """What the user has set in the environment stays."""
    global _is_tuned
    if _is_tuned:
        yield
        return
    # oneDNN keeps a kernel for each shape, and nearly every batch brings new ones.
    caches = [name for name in KERNEL_CACHES if name not in os.environ]
    os.environ.update(dict.fromkeys(caches, "128"))
    # Have glibc reuse large blocks. Fetching them anew each step costs a fault for every page.
    is_ours = _is_glibc() and not any(name.startswith("MALLOC_TRIM_") for name in os.environ)
    if is_ours:
        ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, -1)
        ctypes.CDLL(None).mallopt(MMAP_MAX, 0)
        _ask_for_huge_pages()
    _is_tuned = True
    try:
        yield
    finally:
        _is_tuned = False
        for name in caches:
            os.environ.pop(name, None)
        if is_ours:  # glibc's own, at the thresholds to which large arrays would have raised them
            for setting in (
                (MMAP_MAX, 65_536),
                (MMAP_THRESHOLD, 32 << 20),
                (TRIM_THRESHOLD, 64 << 20),
            ):
                ctypes.CDLL(None).mallopt(*setting)
            release_freed_memory()


def _ask_for_huge_pages() -> None:
    """Grow the heap ahead of need, and mark that part for them. Most systems wait to be asked."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    size = min(HUGE_HEAP, os.sysconf("SC_PHYS_PAGES") // 4 * mmap.PAGESIZE)
    if block := libc.malloc(ctypes.c_size_t(size)):
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def release_freed_memory() -> None:
    """The heap keeps what training frees, in gaps that a large tensor would come on top of."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For large imports, which make many objects and no garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
