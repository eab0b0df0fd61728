"""Progress and logs, which go to stderr. Nothing printed here is read as markup."""

import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_transcript: list[str] = []  # what was said before there was a log file to say it in
_log_file: Path | None = None


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(message: str, show: bool = True) -> None:
    """Write a line to the run's log and, if `show`, to stderr. Only the first process speaks."""
    if not is_first_process():
        return
    if show:
        stderr.print(printable(message))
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


def start_transcript() -> None:
    _transcript.clear()


def progress_bar(enabled: bool = True) -> Progress:
    """A bar that draws on a terminal only, and leaves nothing behind."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        refresh_per_second=2,
        disable=not (enabled and stderr.is_terminal and is_first_process()),
    )


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the advice of libraries about choices that Plait has made on purpose."""
    for name in ("pytorch_lightning", "lightning_fabric", "datasets", "huggingface_hub"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|torchmetrics|openpyxl")
        yield
