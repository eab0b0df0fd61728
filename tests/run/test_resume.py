import os
import shutil
from pathlib import Path

import pytest
import torch

import plait
from helpers import ROOT, SMALL, assert_same_weights, last_weights, process, train, write
from meddlers import meddle
from plait.errors import RunFailed

RUN = "trainer.max_steps=22", "trainer.val_check_interval=4"  # nine steps make an MLM epoch


def stopped(*overrides, **where):
    with pytest.raises(RunFailed, match="plait train resume=run") as stop:
        train(*overrides, "run_dir=run", *meddle("Terminate", **where))
    assert stop.value.status == 143
    assert (
        torch.load("run/checkpoints/last.ckpt", weights_only=True)["state"]["step"] == where["step"]
    )


@pytest.mark.parametrize(
    "where", [{"step": 5}, {"step": 9}, {"step": 8, "validating": True}, {"step": 22}], ids=str
)
@pytest.mark.parametrize(
    ("encoder", "task", "extra"),
    [
        ("bert", "mlm", "optim=adamw"),
        ("lstm", "lm", "optim=sgd"),
        ("modernbert", "classification", "optim=muon"),
        ("bert", "mlm", "data.streaming=true"),
    ],
)
def test_a_resumed_run_equals_the_unbroken_one_bit_for_bit(
    encoder, task, extra, where, corpora, trained
):
    unbroken = trained(encoder, task, *RUN, extra)
    stopped(f"encoder={encoder}", *corpora[task], *RUN, extra, **where)
    resumed = plait.train(["resume=run"])
    assert_same_weights("run", unbroken.run_dir)
    for key in ("validation", "validation_last", "test", "best_step"):
        assert resumed.metrics[key] == unbroken.metrics[key]


def test_early_stopping_survives_a_resume(corpora):
    settings = [*corpora["lm"], *RUN, "early_stopping.patience=3", "early_stopping.min_delta=99"]
    stopped(*settings, step=9)
    assert plait.train(["resume=run"]).metrics["step"] == 16


def test_the_same_command_continues_and_another_is_refused(corpora, trained, cli):
    stopped("encoder=bert", *corpora["mlm"], *RUN, step=5)
    again = ["encoder=bert", *corpora["mlm"], *RUN, "run_dir=run", *meddle("Terminate", step=5)]
    assert cli("train", *SMALL, *again, "seed=1").refuses("seed", "resume=run")
    assert_same_weights(train(*again).run_dir, trained("bert", "mlm", *RUN, "optim=adamw").run_dir)


def test_a_finished_run_is_lengthened_on_a_recomputed_schedule(corpora):
    run = train(*corpora["mlm"], "trainer.max_epochs=1", "optim.lr=0.1", "optim.warmup=0")
    assert plait.train([f"resume={run.run_dir}"]).metrics == run.metrics
    assert (
        plait.train([f"resume={run.run_dir}", "trainer.max_steps=20", "encoder=bert"]).metrics[
            "step"
        ]
        == 20
    )
    checkpoint = torch.load(run.run_dir / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.1 / 20)


def test_changed_data_and_incompatible_overrides_are_refused_by_name(corpora, cli):
    text = Path(corpora["lm"][1].partition("=")[2]).read_text()
    write("a.txt", text)
    stopped("task=lm", "data.train=a.txt", step=2)
    for override, word in [
        ("batch_size=4", "batch_size"),
        ("optim.lr=1", "optim.lr"),
        ("encoder=gru", "encoder"),
        ("task=mlm", "task"),
        ("trainer.max_steps=1", "2 steps"),
        ("trainer.max_steps=2", "trainer.max_steps=3"),  # step 2 has not been scored
    ]:
        assert cli("train", "resume=run", override).refuses(word)
    write("a.txt", text.replace("cat", "cow"))
    assert cli("train", "resume=run").refuses("data.train", "changed")
    write("moved.txt", text)
    assert cli("train", "resume=run", "data.train=moved.txt").status == 0
    assert cli("train", "resume=elsewhere").refuses("elsewhere")


def test_a_full_disk_is_reported_and_keeps_the_previous_checkpoint(corpora, trained):
    settings = [
        *SMALL,
        "encoder=bert",
        *corpora["mlm"],
        *RUN,
        "run_dir=run",
        "checkpoint.every_n_steps=1",
    ]
    output = process("train", *settings, *meddle("FillDisk", step=3))
    assert (
        output.status,
        "Could not write run/checkpoints/last.ckpt" in output.err,
        "Traceback" in output.err,
    ) == (1, True, False)
    assert [each.name for each in Path("run/checkpoints").iterdir()] == ["last.ckpt"]
    plait.train(["resume=run", "callbacks.meddler=null"])
    assert_same_weights("run", trained("bert", "mlm", *RUN, "optim=adamw").run_dir)


@pytest.mark.parametrize(("member", "job"), [(None, "77"), ("3", "77_3")])
def test_a_slurm_job_requeues_itself_alone_and_then_continues(member, job, corpora, monkeypatch):
    if member:
        monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "77")
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", member)
    write("bin/scontrol", '#!/bin/sh\necho "$@" > requeued\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    with pytest.raises(RunFailed, match="SIGUSR1"):
        train(*corpora["lm"], *meddle("Requeue", step=3))
    assert Path("requeued").read_text() == f"requeue {job}\n"
    run = train(*corpora["lm"], *meddle("Requeue", step=3))
    assert list(Path("runs").iterdir()) == [run.run_dir]
    assert "after step 3" in (run.run_dir / "train.log").read_text()


def test_a_checkpoint_of_format_version_1_resumes():
    shutil.copytree(ROOT / "tests/fixtures/version_1", "saved")
    os.chdir("saved")
    run = plait.train(["resume=stopped_run"])
    assert run.metrics["step"] == 12
    expected = torch.load("resumed_weights.pt", weights_only=True)
    torch.testing.assert_close(last_weights(run.run_dir), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        *(("version_1/stopped_on_other_rows", name) for name in ("passages", "strata", "stream")),
        ("version_2", "averaged"),
    ],
)
def test_a_run_begun_in_any_format_keeps_its_rows_through_later_stops(folder, name):
    shutil.copytree(ROOT / "tests/fixtures" / folder, "saved")
    os.chdir("saved")
    with pytest.raises(RunFailed, match="saved at step 7"):
        plait.train([f"resume={name}", *meddle("Terminate", step=7)])
    run, expected = plait.train([f"resume={name}"]), torch.load("resumed.pt")[name]
    weights = {key: last_weights(name)[key] for key in expected["weights"]}  # heads gain buffers
    torch.testing.assert_close(weights, expected["weights"], atol=1e-5, rtol=0)
    assert run.metrics["validation"]["loss"] == pytest.approx(expected["loss"], abs=1e-5)
