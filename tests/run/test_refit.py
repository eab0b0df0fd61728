"""The second run, which trains on the held-out rows too."""

import os
import signal
from pathlib import Path

import pytest
import torch

import plait
from helpers import train
from plait.errors import RunFailed
from plait.run import refit

EPOCHS = "trainer.max_epochs=3"


def weights(folder):
    return plait.load(folder).model.state_dict()


@pytest.fixture(scope="module")
def settings(corpora):
    task, rows, _, test = corpora["classification"]
    return task, rows, test, "encoder.dropout=0", "optim=sgd"


@pytest.fixture(scope="module")
def whole(settings, tmp_path_factory):
    return train(*settings, EPOCHS, f"run_dir={tmp_path_factory.mktemp('refit')}")


def test_it_is_a_run_on_all_rows_and_each_score_names_its_model(whole, settings, corpora, cli):
    assert whole.metrics["refit"] == {"rows": 65, "validation": "scored_model", "test": "model"}
    log = (whole.run_dir / "train.log").read_text()
    assert "scored_model/, which learned 59 rows and not the 6 that were held out" in log
    plain = train(*settings, EPOCHS, "refit=false")
    assert whole.metrics["validation"] == plain.metrics["validation"]
    torch.testing.assert_close(weights(whole.run_dir / "scored_model"), weights(plain.run_dir))
    assert cli("evaluate", whole.run_dir, settings[2]).lines == [whole.metrics["test"]]
    assert cli("evaluate", whole.run_dir / "scored_model", settings[2]).lines == [
        plain.metrics["test"]
    ]

    same = f"tokenizer.path={whole.run_dir}", corpora["classification"][2]
    on_all = train(*settings, EPOCHS, *same, "trainer.val_check_interval=999").run_dir
    last = torch.load(plain.run_dir / "checkpoints/last.ckpt")["weights"]
    expected = weights(on_all) | {"head.temperature": last["head.temperature"]}
    torch.testing.assert_close(weights(whole.run_dir), expected)


def test_two_devices_give_the_same_model(whole, settings):
    two = train(*settings, EPOCHS, "trainer.devices=2").run_dir
    torch.testing.assert_close(weights(two), weights(whole.run_dir), atol=1e-4, rtol=0)


def test_one_that_is_stopped_or_crashes_ends_the_same(whole, settings, monkeypatch):
    after_step = refit._Unscored.on_train_batch_end

    def stop(self, trainer, module, *more):
        if module.state.step == 5:
            os.kill(os.getpid(), signal.SIGTERM)
        after_step(self, trainer, module, *more)

    with monkeypatch.context() as patch:
        patch.setattr(refit._Unscored, "on_train_batch_end", stop)
        with pytest.raises(RunFailed, match="saved at step 5"):
            train(*settings, EPOCHS, "run_dir=run")
        patch.setattr(refit, "save_model", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            plait.train(["resume=run"])
    for _ in ("it finishes", "it only reports again"):
        assert train(*settings, EPOCHS, "resume=run").metrics["test"] == whole.metrics["test"]
        for name in ("model", "scored_model"):
            torch.testing.assert_close(weights(Path("run", name)), weights(whole.run_dir / name))


def test_a_longer_run_goes_on_from_the_scored_model(settings):
    for name, refits in (("refitted", "null"), ("plain", "false")):
        train(*settings, EPOCHS, f"run_dir={name}", f"refit={refits}")
        plait.train([f"resume={name}", "trainer.max_epochs=4", "refit=false"])
    assert not Path("refitted/scored_model").exists()
    torch.testing.assert_close(weights("refitted"), weights("plain"))


def test_a_budget_or_named_validation_rows_rule_it_out(settings, corpora):
    assert "refit" not in train(*settings, "trainer.max_steps=2").metrics
    with pytest.raises(plait.PlaitError, match=r"no data\.validation"):
        train(*corpora["classification"], "refit=true")


def test_going_on_with_the_same_rows_is_scored_on_rows_that_were_not_learned(whole, settings):
    again = "encoder=pretrained", f"encoder.path={whole.run_dir}", "optim.lr=1e-12"
    run = train(*again, *settings, "trainer.max_epochs=1").run_dir
    for name in ("scored_model", "model"):
        key = "head.output.weight"
        torch.testing.assert_close(weights(run / name)[key], weights(whole.run_dir / name)[key])


def test_it_stops_at_the_best_step_if_the_first_run_fell_from_there(settings, monkeypatch):
    task = plait.tasks["classification"]
    plain, falling = task.score, iter([1.0, 0.9, 0.1, 0.1, 1.0, 1.0])  # epochs, last, best, test
    monkeypatch.setattr(task, "score", lambda *given: plain(*given) | {"accuracy": next(falling)})
    run = train(*settings, EPOCHS, "linear_baseline=false")
    assert "the held-out ones too: 9 steps" in (run.run_dir / "train.log").read_text()
