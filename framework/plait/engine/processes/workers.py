"""Forked processes that make a run's batches ahead of time.

torch's DataLoader will not do. It raises a worker's death at any point of a step, where nothing
can be saved; it keeps a file open for each tensor; and it waits for ever at exit on a worker that
ignores SIGTERM. Here each worker has a pipe of its own, on which its death is an end of file.
"""

import io
import itertools
import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch

from plait.engine.processes.children import STOP_SIGNALS, ending_of
from plait.errors import PlaitError, RunFailed

Item = TypeVar("Item")


def in_workers(jobs: Sequence[Callable[[], Iterable[Item]]]) -> Generator[Item, None, None]:
    """The jobs' items in turn, each job in a process of its own. Closing this kills them all."""
    context = multiprocessing.get_context("fork")  # plugins need no second import
    pipes: list[Connection] = []
    workers = []
    try:
        for job in jobs:
            reader, writer = context.Pipe(duplex=False)
            pipes.append(reader)
            with writer:
                worker = context.Process(target=_work, args=(job, writer, pipes))
                worker.start()
            workers.append(worker)
        for worker, pipe in itertools.cycle(zip(workers, pipes, strict=True)):
            try:
                item = pickle.loads(pipe.recv_bytes())
            except (EOFError, OSError):
                worker.join()
                raise RunFailed(f"A loader worker {ending_of(worker.exitcode or 0)}") from None
            if isinstance(item, StopIteration):
                return
            if isinstance(item, PlaitError):
                raise item
            yield item
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
        for pipe in pipes:
            pipe.close()


def _work(job: Callable[[], Iterable[Any]], pipe: Connection, readers: list[Connection]) -> None:
    for number in STOP_SIGNALS:  # a signal to the whole job is for the run to act on
        signal.signal(number, signal.SIG_IGN)
    for reader in readers:  # so that a write fails once the parent is gone
        reader.close()
    # The parent's thread pools do not survive a fork, and waiting for them never ends.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    last: Exception = StopIteration()
    try:
        for item in job():
            pipe.send_bytes(_pickled(item))
    except PlaitError as error:
        last = error
    except Exception:
        last = RunFailed(traceback.format_exc())
    with suppress(BrokenPipeError):
        pipe.send_bytes(_pickled(last))


def _pickled(item: Any) -> bytes:
    buffer = io.BytesIO()
    _ArrayPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(item)
    return buffer.getvalue()


class _ArrayPickler(pickle.Pickler):
    """Sends tensors as arrays, which take a small part of the time to unpickle."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # numpy has no such type or layout
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented
