"""Several real processes, on gloo."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import plait
from helpers import PLAIT, ROOT, SMALL, assert_same_weights, process, train, wait_until, write
from meddlers import meddle

# Adam turns rounding noise in a gradient that should be zero into whole steps, unless eps is large.
EXACT = [
    "encoder.dropout=0",
    "optim.eps=1e-4",
    "trainer.max_steps=12",
    "trainer.val_check_interval=4",
]
CASES = [
    ("basic_rnn", "lm"),
    ("bert", "lm"),
    ("bert", "mlm"),
    ("basic_rnn", "mlm"),
    ("bert", "mlm", "data.streaming=true"),
    ("bert", "rtd", "task.pack=true", "batch_tokens=90"),
    ("bert", "classification", "task.class_weights={food:3}"),
    ("lstm", "classification"),
    ("modernbert", "regression"),
    ("bert", "token_classification", "task.crf=true"),
    ("bert", "multi_label"),
    ("bert", "question_answering"),
    ("bert", "embedding"),
    ("lstm", "embedding", "task.mine=2", "task.widths=[8]"),
    ("bert", "reranking"),
]

SCRIPT = """
import atexit, os, pathlib

@atexit.register  # first, so that it runs last
def list_threads():
    names = [each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path("threads-" + os.environ["RANK"]).write_text("".join(names))

import plait

for name, run in {runs!r}.items():
    plait.train([*run, "run_dir=" + name])
"""


def free_port():
    """From below the range that the system hands out, so that it stays free."""
    for port in range(20_000 + os.getpid() % 10_000, 32_000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def assert_same_run(folder, alone):
    assert_same_weights(folder, alone.run_dir, 2e-5)
    metrics = json.loads(Path(folder, "metrics.json").read_text())
    for split in ("validation", "test"):
        numbers = {
            key: value
            for key, value in alone.metrics[split].items()
            if isinstance(value, int | float)
        }
        assert {key: metrics[split][key] for key in numbers} == pytest.approx(numbers, rel=1e-4)
    assert metrics["train"]["tokens"] == alone.metrics["train"]["tokens"]


def test_two_torchrun_nodes_equal_one_process_for_each_task_and_sync_once_a_step(corpora, trained):
    runs = {
        f"run-{number}-{micro}": [
            *SMALL,
            f"encoder={encoder}",
            *corpora[task],
            *EXACT,
            *extra,
            f"micro_batch_size={micro}",
            *meddle("CountSyncs"),
        ]
        for number, (encoder, task, *extra) in enumerate(CASES)
        for micro in ("null", 3)
    }
    lines = Path(corpora["lm"][1].partition("=")[2]).read_text().splitlines()
    mixtures = {}
    for shard in range(4):
        write(f"shards/{shard}.txt", "".join(f"{line} {shard}\n" for line in lines))
    for size in ("batch_size=8", "batch_tokens=150"):
        mixtures[size[6:10]] = [
            *(*SMALL, *EXACT, size, "task.matching=0.5", corpora["lm"][3]),
            *(corpora["lm"][1].replace("data.", "data.sources.a."), "data.sources.a.weight=1"),
            *("data.sources.b.train=shards", "data.sources.b.weight=3"),
            "data.sources.b.streaming=true",
        ]
    runs |= mixtures
    for validating in (False, True):  # asked of one rank only
        asking = meddle("AskToStop", step=4 if validating else 3, rank=1, validating=validating)
        runs[f"stop-{validating}"] = [*SMALL, *corpora["lm"], *EXACT, *asking]
    write("many.py", SCRIPT.format(runs=runs))
    common = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    with Path("output").open("w") as log:
        agents = [
            subprocess.Popen([*common, f"--node-rank={rank}", "many.py"], stdout=log, stderr=log)
            for rank in (0, 1)
        ]
    assert [agent.wait(400) for agent in agents] == [0, 0], Path("output").read_text()[-6000:]
    stops = [json.loads(Path(f"stop-{each}/metrics.json").read_text()) for each in (False, True)]
    assert [each["step"] for each in stops] == [3, 4]
    # One of these that is still at work as Python shuts down aborts the process.
    assert "gloo" not in Path("threads-0").read_text() + Path("threads-1").read_text()
    for name, settings in mixtures.items():
        assert_same_run(name, plait.train(settings))
    for number, (encoder, task, *extra) in enumerate(CASES):
        for micro in ("null", 3):
            assert_same_run(f"run-{number}-{micro}", trained(encoder, task, *EXACT, *extra))
            assert [each.read_text() for each in Path(f"run-{number}-{micro}").glob("syncs-*")] == [
                "12",
                "12",
            ]


def test_slurm_tasks_write_one_run_folder(corpora, trained):
    shared = {
        "SLURM_NTASKS": "2",
        "SLURM_NNODES": "1",
        "SLURM_NODEID": "0",
        "SLURM_JOB_ID": "5",
        "SLURM_STEP_ID": "0",
        "SLURM_JOB_NAME": "interactive",  # as under salloc
    }
    shared |= {"SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = [*PLAIT, "train", *SMALL, "encoder=bert", *corpora["mlm"], *EXACT]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"SLURM_PROCID": n, "SLURM_LOCALID": n})
        for n in "01"
    ]
    assert [rank.wait(200) for rank in ranks] == [0, 0]
    (folder,) = Path("runs").iterdir()
    assert_same_run(folder, trained("bert", "mlm", *EXACT))


def test_a_signal_to_one_rank_stops_both_and_one_process_takes_over(corpora, trained):
    settings = [*SMALL, "encoder=basic_rnn", *corpora["lm"], *EXACT, "run_dir=run"]
    output = process("train", *settings, "trainer.devices=2", *meddle("Terminate", step=2, rank=1))
    assert (output.status, output.err.count("plait train resume=run")) == (143, 1)
    plait.train(["resume=run", "trainer.devices=1"])
    assert_same_run("run", trained("basic_rnn", "lm", *EXACT))


def test_ctrl_c_on_two_devices_resumes_bit_for_bit_with_dropout(corpora, cli):
    settings = [
        "train",
        *SMALL,
        "encoder=lstm",
        *corpora["lm"],
        "trainer.max_steps=12",
        "trainer.devices=2",
        *meddle("Dawdle"),
    ]
    hold = write("hold-broken", "")
    parent = subprocess.Popen([*PLAIT, *settings, "run_dir=broken"])
    wait_until(Path("waiting").exists)
    parent.send_signal(signal.SIGINT)
    assert cli("train", "resume=broken", "trainer.devices=1").refuses("in use")
    hold.unlink()
    assert parent.wait(60) == 130
    resumed = plait.train(["resume=broken"])
    assert_same_weights("broken", plait.train([*settings[1:], "run_dir=whole"]).run_dir)
    (scores,) = process(
        "evaluate", "broken", corpora["lm"][3], "trainer.devices=2", "trainer.accelerator=cpu"
    ).lines
    assert scores == pytest.approx(resumed.metrics["test"])


def test_when_one_rank_dies_the_other_stops(corpora):
    parent = subprocess.Popen(
        [
            *PLAIT,
            "train",
            *SMALL,
            *corpora["lm"],
            "trainer.devices=2",
            *meddle("Die", step=2, rank=1),
        ],
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_until(lambda: len(psutil.Process(parent.pid).children()) == 2)
    ranks = psutil.Process(parent.pid).children()
    assert "ended by SIGKILL" in parent.communicate(timeout=120)[1]
    assert parent.returncode == 137
    assert not any(rank.is_running() for rank in ranks)


def test_runs_survive_kill_9():
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/kill_and_resume.py", "--kills=3"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_pretraining_recipe_at_a_tiny_size(corpora):
    text = Path(corpora["lm"][1].partition("=")[2]).read_text().splitlines()
    for shard in range(3):
        write(
            f"wiki/train-{shard}.jsonl",
            "\n".join(
                json.dumps({"id": n, "title": "T", "text": line})
                for n, line in enumerate(text[shard::3])
            ),
        )
    run = train(
        "experiment=pretrain_bert",
        "data.hub=wiki",
        "data.subset=null",
        "encoder.num_layers=1",
        "trainer.max_steps=3",
        "trainer.devices=2",
    )
    assert run.metrics["train"]["rows"] + run.metrics["validation"]["rows"] == 65
    assert "2 × cpu" in (run.run_dir / "train.log").read_text()
