"""Progress and logs, which go to stderr. Nothing printed here is read as markup."""

import logging
import os
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn


class Outlet(Console):
    """A console that outlives its reader. What is written after that is dropped."""

    is_closed = False

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:  # the terminal has hung up
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        self.is_closed = True
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


stdout = Outlet(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Outlet(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_transcript: list[str] = []  # what was said before there was a log file to say it in
_log_file: Path | None = None
_is_muted = False


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """`text` with its line breaks spelled out too, so that it cannot pass for a line of ours."""
    return printable(text).replace("\n", r"\n")


def command(*arguments: str | Path) -> str:
    """A `plait` command to suggest, as a shell must be given it. No path passes for an option."""
    words = [
        f"./{each}" if isinstance(each, Path) and str(each).startswith("-") else str(each)
        for each in arguments
    ]
    return shlex.join(["plait", *words])


def say(message: str, show: bool = True) -> None:
    """Write a line to the run's log and, if `show`, to stderr. Only the first process speaks."""
    if not is_first_process() or _is_muted:
        return
    message = printable(message)
    if show:
        stderr.print(message)
    _transcript.append(message + "\n")
    if _log_file:
        with _log_file.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.writelines(_transcript)
        _transcript.clear()


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    global _log_file
    _log_file = path
    try:
        yield
    finally:
        _log_file = None


@contextmanager
def muted() -> Iterator[None]:
    """For a stage that runs again, and has said it all before."""
    global _is_muted
    _is_muted = True
    try:
        yield
    finally:
        _is_muted = False


def start_transcript() -> None:
    _transcript.clear()
    stderr.is_closed = False


def progress_bar(enabled: bool = True) -> Progress:
    """A bar that draws on a terminal only, and leaves nothing behind."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        redirect_stdout=stdout.is_terminal,  # answers that go to a pipe must stay in it
        refresh_per_second=2,
        disable=not (enabled and stderr.is_terminal and is_first_process()),
    )


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the advice of libraries about choices that Plait has made on purpose."""
    for name in ("pytorch_lightning", "lightning_fabric", "datasets", "huggingface_hub"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # These speak only when a user has asked for them.
    for name in ("pytorch_lightning.callbacks", "pytorch_lightning.profilers"):
        logging.getLogger(name).setLevel(logging.INFO)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|torchmetrics|openpyxl")
        yield


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
