import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no huge pages here"
)
@pytest.mark.parametrize("limit", [None, 1 << 29], ids=["free", "little address space"])
def test_the_heap_asks_for_huge_pages_where_it_may_grow_and_uses_no_memory_for_that(limit):
    script = f"""
import resource
from plait.speed import tuned_memory
if {limit}:
    resource.setrlimit(resource.RLIMIT_AS, ({limit}, {limit}))
with tuned_memory():
    block = bytearray(1 << 24)
    print(" hg" in open("/proc/self/smaps").read())
    print(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0])
"""
    has_asked, kilobytes = subprocess.check_output([sys.executable, "-c", script]).split()
    assert has_asked == (b"False" if limit else b"True")
    assert int(kilobytes) < 100_000
