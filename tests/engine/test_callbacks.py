"""Every callback that Lightning ships either works or is refused."""

import csv
import json
import logging

import pytest
import torch
from pytorch_lightning import callbacks

import plait
from helpers import SMALL, assert_same_weights, last_weights, train
from meddlers import meddle
from plait.errors import RunFailed

RUN = "trainer.val_check_interval=4", "trainer.log_every_n_steps=2"
REFUSED = [
    *("BackboneFinetuning", "BaseFinetuning", "BasePredictionWriter", "BatchSizeFinder"),
    *("Callback", "Checkpoint", "GradientAccumulationScheduler", "LambdaCallback"),
    *("LearningRateFinder", "ModelPruning", "OnExceptionCheckpoint", "ProgressBar"),
    *("RichProgressBar", "StochasticWeightAveraging", "ThroughputMonitor", "TQDMProgressBar"),
]
WORKING = [  # each has a test below
    *("DeviceStatsMonitor", "EarlyStopping", "EMAWeightAveraging", "LearningRateMonitor"),
    *("ModelCheckpoint", "ModelSummary", "RichModelSummary", "SpikeDetection", "Timer"),
    "WeightAveraging",
]


def stock(name, **options):
    settings = {"_target_": f"pytorch_lightning.callbacks.{name}", **options}
    return [f"callbacks.{name}.{key}={value}" for key, value in settings.items()]


def logged(run, name, version=0):
    with (run.run_dir / f"csv/version_{version}/metrics.csv").open() as file:
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row[name]}


def test_no_stock_callback_is_left_out():
    assert sorted(REFUSED + WORKING) == sorted(callbacks.__all__)


@pytest.mark.parametrize("name", REFUSED)
def test_a_callback_that_would_not_work_is_refused(name, corpora, cli):
    output = cli("train", *SMALL, *corpora["lm"], "trainer.max_steps=1", *stock(name))
    assert output.refuses(f"{name} does not work")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (stock("EMAWeightAveraging", update_starting_at_epoch=2), "update_starting_at_epoch=2"),
        (stock("EarlyStopping", monitor="step", check_on_train_epoch_end=True), "epoch_end=True"),
        (stock("EarlyStopping", monitor="val_loss"), "validation/loss"),
        (stock("EarlyStopping", monitor="train/loss", mode="up"), "min, max"),
        (stock("LearningRateMonitor", logging_interval="epoch"), "logging_interval=epoch"),
        ([*stock("LearningRateMonitor"), "loggers.csv=null"], "no logger"),
        (stock("ModelCheckpoint", every_n_epochs=2), "every_n_epochs=2"),
        (stock("ModelCheckpoint", dirpath="run/checkpoints"), "Plait's own"),
        (stock("Timer", duration="00:00:00:01", interval="epoch"), "interval=epoch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_would_not_work_is_refused(settings, words, corpora, cli):
    output = cli("train", *SMALL, *corpora["lm"], "trainer.max_steps=1", "run_dir=run", *settings)
    assert output.refuses(words)


@pytest.mark.parametrize(
    "averaging", [stock("WeightAveraging"), stock("EMAWeightAveraging", decay=0.8)], ids=["", "EMA"]
)
def test_the_averaged_model_is_scored_saved_and_resumed(averaging, corpora, trained, cli):
    settings = ["encoder=bert", *corpora["lm"], *RUN, *averaging]
    run, plain = train(*settings), trained("bert", "lm")
    assert_same_weights(run.run_dir, plain.run_dir)
    reported = run.metrics["validation"]["loss"]
    assert reported != pytest.approx(plain.metrics["validation"]["loss"], rel=1e-3)
    (scores,) = cli("evaluate", run.run_dir, corpora["lm"][2]).lines
    assert scores["loss"] == pytest.approx(reported, rel=1e-5)

    with pytest.raises(RunFailed, match="SIGTERM"):
        train(*settings, "run_dir=broken", *meddle("Terminate", step=6))
    assert plait.train(["resume=broken"]).metrics["validation"] == run.metrics["validation"]


def test_an_average_that_has_not_begun_is_the_present_model(corpora, trained):
    late = stock("EMAWeightAveraging", update_starting_at_step=100)
    run, plain = train("encoder=bert", *corpora["lm"], *late), trained("bert", "lm")
    assert run.metrics["validation"] == plain.metrics["validation"]


def test_callbacks_can_monitor_the_training_loss(corpora):
    run = train(
        *corpora["lm"],
        *RUN,
        "loggers.csv=null",
        *stock("EarlyStopping", monitor="train/loss", min_delta=99, patience=1),
        *stock("ModelCheckpoint", monitor="train/loss", save_last=True),
    )
    assert run.metrics["step"] == 8
    assert "Stopping early: a callback" in (run.run_dir / "train.log").read_text()
    saved = torch.load(run.run_dir / "lightning/last.ckpt")["state_dict"]
    torch.testing.assert_close(saved["model.head.bias"], last_weights(run.run_dir)["head.bias"])


def test_monitors_log_each_steps_own_values_across_a_resume(corpora):
    monitors = *stock("LearningRateMonitor"), *stock("DeviceStatsMonitor")
    with pytest.raises(RunFailed, match="SIGTERM"):
        train(*corpora["lm"], *RUN, *monitors, "run_dir=run", *meddle("Terminate", step=6))
    run = plait.train(["resume=run"])
    # Lightning counts steps from 0, and Plait counts those that are done.
    theirs = {step + 1: rate for step, rate in logged(run, "lr-AdamW/pg1", 1).items()}
    assert theirs == {7: pytest.approx(2e-3 * 6 / 11)} | logged(run, "train/lr", 1)
    assert list(logged(run, "DeviceStatsMonitor.on_train_batch_end/cpu_percent", 1)) == [7, 9, 11]


def test_summaries_are_shown(corpora, capsys, caplog):
    train(*corpora["lm"], "trainer.max_steps=1", *stock("RichModelSummary"))
    assert "Trainable params" in capsys.readouterr().out
    logger = logging.getLogger("pytorch_lightning")
    logger.addHandler(caplog.handler)
    train(*corpora["lm"], "trainer.max_steps=1", *stock("ModelSummary"))
    logger.removeHandler(caplog.handler)
    assert "Trainable params" in caplog.text


def test_a_timer_ends_the_run_with_its_model_scored_and_saved(corpora):
    run = train(*corpora["lm"], "trainer.max_steps=99999", *stock("Timer", duration="00:00:00:01"))
    history = json.loads((run.run_dir / "history.json").read_text())
    assert history["validations"][-1]["step"] == run.metrics["step"] < 99999


def test_a_spike_stops_the_run_with_a_message(corpora):
    detection = stock("SpikeDetection", window=3, warmup=2, atol=1)
    assert train(*corpora["lm"], *detection).metrics["step"] == 12
    with pytest.raises(RunFailed, match="SpikeDetection stopped"):
        train(*corpora["lm"], *detection, "optim.lr=30", "optim.warmup=1")


@pytest.mark.parametrize(
    "hook",
    [
        "on_fit_start",
        "on_train_start",
        "on_train_batch_start",
        "on_train_batch_end",
        "on_validation_end",
    ],
)
def test_a_rate_that_would_be_overwritten_is_refused(hook, corpora):
    with pytest.raises(plait.PlaitError, match="changed the learning rate"):
        train(*corpora["lm"], *RUN, *meddle("SetRate", hook=hook))


def test_a_rate_set_just_before_the_optimisers_step_is_used(corpora):
    run = train(*corpora["lm"], *RUN, *meddle("SetRate", hook="on_before_optimizer_step"))
    assert len(set(logged(run, "validation/loss").values())) == 1


def test_a_callbacks_state_cannot_make_the_checkpoint_unreadable(corpora):
    run = train(*corpora["lm"], "trainer.max_steps=1", *meddle("KeepPath"))
    assert plait.train([f"resume={run.run_dir}", "trainer.max_steps=2"]).metrics["step"] == 2
