"""model/ is only ever replaced by a model that scored better on the same rows."""

import shutil
import signal
from pathlib import Path

import pytest

import plait
from helpers import SMALL, assert_same_weights, train, write
from meddlers import meddle
from plait.errors import RunFailed

RUN = "trainer.val_check_interval=4", "run_dir=run"


def saved_model():
    return Path("run/model/model.safetensors").read_bytes()


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_without_its_checkpoint_does_not_start_again(finished, corpora, cli):
    train(*corpora["lm"], *RUN)
    shutil.rmtree("run/checkpoints")
    if not finished:
        Path("run/metrics.json").unlink()
    before = saved_model()
    for again in (["resume=run"], [*SMALL, *corpora["lm"], *RUN, "trainer.max_steps=12"]):
        assert cli("train", *again).refuses("last.ckpt is missing", "encoder.path=run")
    assert saved_model() == before


@pytest.mark.parametrize("step", [4, 8])
def test_a_failed_checkpoint_write_costs_neither_the_model_nor_the_result(step, corpora, trained):
    with pytest.raises(RunFailed, match="Could not write"):
        train("encoder=bert", *corpora["lm"], *RUN, *meddle("BlockCheckpoint", step=step))
    Path("run/checkpoints/.last.ckpt.partial").unlink(missing_ok=True)
    before = saved_model()
    shutil.copytree("run", "unspoiled")

    # This ends at the model's own step with a worse one, which yet beats the checkpoint's best.
    shorter = f"trainer.max_steps={step}"
    run = plait.train(["resume=run", "callbacks.meddler=null", shorter])
    assert saved_model() == before
    assert run.metrics["validation"]["loss"] < run.metrics["validation_last"]["loss"]

    plait.train(["resume=unspoiled", "callbacks.meddler=null"])
    assert_same_weights("unspoiled", trained("bert", "lm").run_dir)


def test_scores_on_other_rows_are_not_compared():
    """The first validation row is the easy one, so a worse model does better on it alone."""
    write("a.txt", "a b c d e f\n" * 20 + "a b\n")
    write("b.txt", "a b c d e f\n" + "f f a a d b\n" * 3)
    settings = "task=lm", "task.pack=false", "data.train=a.txt", "data.validation=b.txt"
    first = train(
        *settings,
        *RUN,
        "trainer.val_check_interval=30",
        "batch_size=1",
        "optim.lr=1e-2",
        "trainer.max_steps=30",
    )
    before = saved_model()
    spoiled = "trainer.max_steps=31", *meddle("Spoil", step=31)
    second = plait.train(["resume=run", "trainer.limit_val_batches=1", *spoiled])
    assert saved_model() == before
    assert second.metrics["validation"] == first.metrics["validation"]


def test_a_model_chosen_on_all_rows_is_not_given_up_for_a_gain_on_a_few():
    """Further training helps on the first validation row, and harms on the others."""
    write("a.txt", "a b c d e f\n" * 20 + "a b\n")
    write("b.txt", "a b c d e f\n" + "f f a a d b\n" * 3)
    settings = "task=lm", "task.pack=false", "data.train=a.txt", "data.validation=b.txt"
    first = train(*settings, *RUN, "batch_size=1", "optim.lr=1e-2", "trainer.max_steps=4")
    for steps in (20, 30):
        again = plait.train(
            ["resume=run", "trainer.limit_val_batches=1", f"trainer.max_steps={steps}"]
        )
        assert again.metrics["validation"] == first.metrics["validation"]


def test_a_resume_that_cannot_start_leaves_the_run_finished(corpora, cli):
    train(*corpora["lm"], *RUN)
    write("run/model/model.safetensors", saved_model()[:100])
    assert cli("train", "resume=run", "trainer.max_steps=20").refuses("delete run/model")
    assert Path("run/metrics.json").exists()


@pytest.mark.parametrize("sanity", [0, 1])
def test_a_signal_while_a_resume_scores_its_model_is_heard(sanity, corpora, monkeypatch):
    train(*corpora["lm"], *RUN)
    real = plait.tasks["lm"].score

    def score(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    monkeypatch.setattr(plait.tasks["lm"], "score", score)
    with pytest.raises(RunFailed, match="SIGTERM"):
        plait.train(
            ["resume=run", "trainer.max_steps=20", f"trainer.num_sanity_val_steps={sanity}"]
        )


def test_a_limited_score_is_not_reported_as_the_whole(corpora):
    first = train(*corpora["mlm"], *RUN, "batch_size=2", "trainer.limit_val_batches=1")
    again = plait.train(["resume=run", "trainer.limit_val_batches=null"])
    assert again.metrics["validation_last"] == first.metrics["validation_last"]


def test_a_deleted_model_is_written_again(corpora):
    train(*corpora["lm"], *RUN)
    shutil.rmtree("run/model")
    run = plait.train(["resume=run", "trainer.max_steps=13", *meddle("Spoil", step=13)])
    assert run.metrics["best_step"] == 13
