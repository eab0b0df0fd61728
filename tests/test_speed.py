import subprocess
import sys
from pathlib import Path

import pytest

from plait import speed

SCRIPT = """
import resource, sys
from plait.speed import release_freed_memory, tuned_memory

def show():
    status = open("/proc/self/status").read()
    size, used = (status.partition(key)[2].split()[0] for key in ("VmSize:", "VmRSS:"))
    print(size, used, int(" hg" in open("/proc/self/smaps").read()))

for name in sys.argv[1:]:
    resource.setrlimit(getattr(resource, name), (1 << 40, 1 << 40))
with tuned_memory():
    show()
    release_freed_memory()
    show()
show()
"""

pytestmark = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists() or speed._is_address_space_counted(),
    reason="no huge pages here",
)


def kilobytes(*limits):
    """The address space, the memory and whether any is marked: tuned, trimmed, and afterwards."""
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT, *limits]).splitlines()
    return [list(map(int, line.split())) for line in lines]


def test_the_heap_has_room_on_huge_pages_while_it_is_tuned_and_takes_no_memory_for_that():
    *tuned, (size_after, _, _) = kilobytes()
    for size, used, is_marked in tuned:
        assert is_marked
        assert size > size_after + 200_000
        assert used < 100_000


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_it_takes_no_address_space_under_a_limit(limit):
    sizes, _, marked = zip(*kilobytes(limit), strict=True)
    assert max(sizes) < min(sizes) + 20_000
    assert not any(marked)
