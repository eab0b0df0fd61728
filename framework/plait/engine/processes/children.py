"""Child processes that report why they failed, and that never outlive their parent."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from plait.errors import PlaitError, RunFailed

REPORT = "PLAIT_REPORT_FILE"  # where a child writes its error for the parent to show
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class Child:
    """`plait ARGUMENTS` in a session of its own, so that signals reach it through us alone."""

    def __init__(
        self, arguments: Sequence[str], environment: dict[str, str], output: IO[Any] | None = None
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="plait-")
        self.report = Path(self._folder.name) / "error"
        self.process = subprocess.Popen(
            # -P keeps the current folder off the import path.
            [sys.executable, "-P", "-m", "plait", *arguments],
            env=os.environ | environment | {REPORT: str(self.report)},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def failure(self) -> PlaitError:
        status = self.process.returncode
        if self.report.exists():
            message = self.report.read_text(encoding="utf-8")
            return PlaitError(message) if status == 2 else RunFailed(message, status)
        return RunFailed(f"A process {ending_of(status)}", status if status >= 0 else 128 - status)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._folder.cleanup()


def ending_of(status: int) -> str:
    """The rest of a sentence about a process that ended with this return code."""
    if status >= 0:
        return f"ended with status {status}."
    cause = " The system may have run out of memory." if status == -signal.SIGKILL else ""
    return f"was ended by {signal.Signals(-status).name}.{cause}"


def follow_parent() -> None:
    """In a child: exit as soon as the parent is gone, which closes our standard input."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = list(STOP_SIGNALS)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # by nohup, so that the run goes on
        numbers.remove(signal.SIGHUP)
    before = {each: signal.signal(each, lambda number, _: handle(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def cores() -> int:
    if "OMP_NUM_THREADS" in os.environ:
        return int(os.environ["OMP_NUM_THREADS"])
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run_ranks(arguments: Sequence[str], count: int) -> None:
    """Run one command as `count` ranks, as torchrun would. If one fails, all are stopped.

    Lightning's own launcher replays the command line, which in a sweep or a user's script
    starts something other than this run.
    """
    import torch.distributed as dist  # which every command would otherwise wait for

    # The ranks meet here. A port that was only found free could be taken before they start.
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)  # type: ignore[attr-defined]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "GROUP_RANK": "0"}
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    shared |= {"OMP_NUM_THREADS": str(max(1, cores() // count))}
    ranks = [
        Child(arguments, shared | {"RANK": str(n), "LOCAL_RANK": str(n)}) for n in range(count)
    ]

    def forward(number: int) -> None:
        for rank in ranks:
            rank.process.send_signal(number)

    try:
        with on_stop_signals(forward):
            while True:
                statuses = [rank.process.poll() for rank in ranks]
                if failed := [rank for rank in ranks if rank.process.returncode]:
                    # The others fail only because of the first, or of one that died unheard.
                    silent = [rank for rank in failed if not rank.report.exists()]
                    raise (silent or sorted(failed, key=_reported_at))[0].failure()
                if None not in statuses:
                    return
                time.sleep(0.05)
    finally:
        for rank in ranks:
            rank.close()


def _reported_at(child: Child) -> int:
    return child.report.stat().st_mtime_ns
