"""Settings of the whole process that make it faster, and that a library has to take back."""

import ctypes
import gc
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # from malloc.h
MADV_HUGEPAGE = 14  # from mman.h. Some builds of Python lack it.
HUGE_HEAP = 4 << 30  # bytes of address space, which take no memory until they are used
KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")

_is_tuned = _owns_heap = False


def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


@contextmanager
def tuned_memory() -> Iterator[None]:
    """What the user has set in the environment stays."""
    global _is_tuned, _owns_heap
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
    _is_tuned, _owns_heap = True, is_ours
    try:
        yield
    finally:
        _is_tuned = _owns_heap = False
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
    if _is_address_space_counted():
        return
    libc, page_size = ctypes.CDLL(None), resource.getpagesize()
    libc.malloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(min(HUGE_HEAP, os.sysconf("SC_PHYS_PAGES") // 4 * page_size))
    if block := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(block - block % page_size), size, MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def _is_address_space_counted() -> bool:
    """As on some clusters, where a heap that is not yet used would crowd out the libraries."""
    limits = {resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    try:
        is_strict = Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2"
    except OSError:
        return True
    return is_strict or limits != {resource.RLIM_INFINITY}


def release_freed_memory() -> None:
    """The heap keeps what training frees, in gaps that a large tensor would come on top of."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)
    if _owns_heap:  # the part that was marked has gone too
        _ask_for_huge_pages()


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
