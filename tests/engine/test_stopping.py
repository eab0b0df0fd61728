"""Whatever stops a run between steps, it saves, says so, and leaves no process behind."""

import csv
import multiprocessing
import os
import pty
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch

import plait
from helpers import PLAIT, SMALL, assert_same_weights, train, write
from meddlers import meddle
from plait.errors import RunFailed

ENDLESS = "trainer.max_steps=1000000", "trainer.val_check_interval=5", "run_dir=run"


def saved_step():
    return torch.load("run/checkpoints/last.ckpt")["state"]["step"]


@pytest.fixture
def hangups():
    """Keeps a SIGHUP that the run does not handle from ending the tests."""
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hangups")
def test_a_hangup_saves_unless_nohup_ignores_it(corpora):
    with pytest.raises(RunFailed, match="SIGHUP") as stop:
        train(*corpora["lm"], "run_dir=run", *meddle("HangUp", step=3))
    assert (stop.value.status, saved_step()) == (129, 3)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert train(*corpora["lm"], *meddle("HangUp", step=3)).metrics["step"] == 12


@pytest.mark.parametrize("kind", ["pipe", "terminal"])
def test_a_run_whose_output_closes_saves_and_exits_with_its_workers(kind, corpora):
    reader, writer = os.pipe() if kind == "pipe" else pty.openpty()
    command = [*PLAIT, "train", *SMALL, *corpora["lm"], *ENDLESS, "data.workers=2"]
    run = subprocess.Popen(command, stdout=writer, stderr=writer)
    try:
        os.close(writer)
        with os.fdopen(reader, "rb") as output:
            next(line for line in output if b"step 5:" in line)
            workers = psutil.Process(run.pid).children()
        assert run.wait(60) == 141
    finally:
        run.kill()
    assert f"saved at step {saved_step():,}" in Path("run/train.log").read_text()
    assert [each.is_running() for each in workers] == [False, False]


def test_the_logs_are_on_disk_before_the_end(corpora):
    tensorboard = "loggers.board._target_=pytorch_lightning.loggers.TensorBoardLogger"
    train(*corpora["lm"], tensorboard, *meddle("CopyLogs", step=11))
    with Path("left/csv/version_0/metrics.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file) if row["train/loss"]][-1] == "10"
    assert b"train/loss" in next(Path("left").rglob("events.*")).read_bytes()


@pytest.mark.parametrize("streaming", ["false", "true"])
def test_a_killed_worker_saves_the_run(streaming, corpora):
    settings = *corpora["mlm"], "trainer.max_steps=60", f"data.streaming={streaming}"
    with pytest.raises(RunFailed, match=r"(?s)worker was ended by SIGKILL.*resume=run"):
        train(*settings, "run_dir=run", "data.workers=2", *meddle("KillWorker", step=1))
    assert multiprocessing.active_children() == []
    plait.train(["resume=run", "callbacks.meddler=null"])
    assert_same_weights("run", train(*settings).run_dir)


def failing_after(calls, monkeypatch, fail):
    """Make collation fail in the training step of this number."""
    task, seen = plait.tasks["mlm"], set()
    real = task.draw

    def draw(self, example, generator, training, progress):
        if training and (progress == 0.5 or seen):  # the last trial batch is at 0.5
            seen.add(progress)
        if training and len(seen - {0.5}) > calls:
            fail()
        return real(self, example, generator, training, progress)

    monkeypatch.setattr(task, "draw", draw)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_loading_is_shown_and_saves_the_run(workers, corpora, monkeypatch):
    failing_after(2, monkeypatch, lambda: 1 / 0)
    with pytest.raises(RunFailed, match=r"(?s)in draw.*ZeroDivisionError.*saved at step 2"):
        train(*corpora["mlm"], "run_dir=run", f"data.workers={workers}")
    assert (saved_step(), multiprocessing.active_children()) == (2, [])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_signal_ends_a_wait_for_data(workers, corpora, monkeypatch):
    parent = os.getpid()

    def hang():
        for _ in range(100):
            time.sleep(0.2)
            os.kill(parent, signal.SIGTERM)
        write("waited it out", "")

    failing_after(0, monkeypatch, hang)
    with pytest.raises(RunFailed, match="SIGTERM"):
        train(*corpora["mlm"], f"data.workers={workers}")
    assert not Path("waited it out").exists()


def test_open_files_do_not_grow_with_micro_batches(corpora):
    counts = []
    for size in (32, 1):
        settings = "batch_size=32", f"micro_batch_size={size}", "trainer.max_steps=3"
        train(*corpora["mlm"], *settings, "data.workers=1", *meddle("CountOpenFiles", step=2))
        counts.append(int(Path("open-files").read_text()))
    assert counts[1] <= counts[0] + 5


def test_a_streams_worker_does_not_wait_for_the_tokenizers_threads(corpora, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    watchdog = threading.Timer(
        60, lambda: [each.kill() for each in multiprocessing.active_children()]
    )
    watchdog.start()
    try:
        run = train(*corpora["mlm"], "data.streaming=true", "data.workers=1")
    finally:
        watchdog.cancel()
    assert run.metrics["step"] == 12
