import csv
import json
import shlex
from pathlib import Path

import pytest
import torch

import plait
from helpers import (
    SEARCH_TASKS,
    SMALL,
    TASKS,
    assert_same_weights,
    last_weights,
    process,
    train,
    write,
)
from meddlers import meddle
from plait.engine.divergence import FAR
from plait.engine.optim import rate_share
from plait.engine.state import RunState
from plait.errors import RunFailed
from plait_plugins.optimizers import Muon


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("encoder", ["basic_rnn", "lstm", "bert", "modernbert"])
def test_every_pair_fills_a_run_folder_whose_model_scores_the_same(
    encoder, task, trained, corpora, cli
):
    run = trained(encoder, task)
    for name in (
        "config.yaml",
        "train.log",
        "curves.png",
        "checkpoints/last.ckpt",
        "csv/version_0/metrics.csv",
    ):
        assert (run.run_dir / name).stat().st_size
    assert [run.metrics[name]["rows"] for name in ("train", "validation", "test")] == [65, 5, 1]
    (again,) = cli(
        "evaluate", run.run_dir, corpora[task][2].replace("validation=", "test="), "batch_size=2"
    ).lines
    assert again["loss"] == pytest.approx(run.metrics["validation"]["loss"], rel=1e-5)
    assert len(cli("predict", run.run_dir, "the [MASK]", "cat").lines) == (
        1 if task in ("regression", "question_answering") else 2
    )


def test_the_sample_trains_with_no_settings_and_no_warnings():
    output = process("train", "encoder=bert", "task=mlm", "trainer.max_steps=3")
    assert output.status == 0
    assert "arning" not in output.err
    assert "baseline" in output.out
    assert "plait predict runs/bert-mlm-" in output.out
    assert list(Path("runs").glob("*/tensorboard/events.*"))


def test_a_seed_gives_identical_files_tokenizer_included(corpora, monkeypatch, tmp_path):
    models = []
    for number, seed in enumerate([1, 1, 2]):
        monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / f"cache{number}"))
        folder = train("encoder=bert", *corpora["mlm"][:2], f"seed={seed}").run_dir / "model"
        models.append({each.name: each.read_bytes() for each in folder.iterdir()})
    assert models[0] == models[1] != models[2]


@pytest.mark.parametrize("task", TASKS + SEARCH_TASKS)
@pytest.mark.parametrize("encoder", ["basic_rnn", "bert"])
def test_batch_8_and_2_times_4_give_the_same_gradient(encoder, task, corpora, request):
    tolerance = 2e-6
    if task == "embedding":  # whose gradients reach 8, where float32 rounds by more than that
        torch.set_default_dtype(torch.float64)
        request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
        tolerance = 1e-12
    # One step of plain SGD moves each weight by exactly its gradient.
    settings = [
        f"encoder={encoder}",
        *corpora[task],
        "encoder.dropout=0",
        "optim=sgd",
        "optim.clip=0",
        "trainer.max_steps=1",
    ]
    settings.append(f"optim.lr={1e-4 if task == 'regression' else 1}")
    assert_same_weights(
        train(*settings).run_dir, train(*settings, "micro_batch_size=4").run_dir, tolerance
    )


def test_loader_workers_change_nothing(corpora, trained):
    assert_same_weights(
        trained("bert", "mlm").run_dir,
        train("encoder=bert", *corpora["mlm"], "data.workers=2").run_dir,
    )


def test_clipping_bounds_the_step(corpora):
    common = [
        "encoder=bert",
        *corpora["lm"],
        "optim=sgd",
        "optim.lr=1",
        "optim.weight_decay=0",
        "trainer.max_steps=1",
    ]
    one, other = (
        last_weights(train(*common, f"optim.clip={clip}").run_dir) for clip in (0.01, 0.03)
    )
    assert torch.cat(
        [(one[key] - other[key]).flatten() for key in one]
    ).norm().item() == pytest.approx(0.02, rel=1e-2)


def test_schedules():
    def shares(name):
        return [
            rate_share(plait.schedules[name](None), 0.2, RunState(step), 10)
            for step in (0, 1, 2, 4, 6)
        ]

    assert shares("linear") == [0.5, 1, 1, 0.75, 0.5]
    assert shares("cosine") == pytest.approx([0.5, 1, 1, 0.853553, 0.5])
    assert shares("constant") == [0.5, 1, 1, 1, 1]


def test_muon_equals_torchs_but_for_its_rounding():
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(24, 8, requires_grad=True) for _ in range(2))
    optimizers = [
        Muon([{"params": [ours], "muon": True}], 0.9, lr=0.1, weight_decay=0.1),
        torch.optim.Muon([theirs], 0.1, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = torch.randn(24, 8)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_early_stopping_keeps_the_best_model(corpora):
    run = train(
        "encoder=bert",
        *corpora["lm"],
        "trainer.max_steps=500",
        "optim.lr=0.02",
        "optim.warmup=0",
        "trainer.val_check_interval=5",
        "early_stopping.patience=3",
    )
    losses = [
        each["loss"]
        for each in json.loads((run.run_dir / "history.json").read_text())["validations"]
    ]
    assert run.metrics["step"] == run.metrics["best_step"] + 15 < 500
    assert run.metrics["validation"]["loss"] == pytest.approx(min(losses))
    assert run.metrics["validation_last"]["loss"] == losses[-1] > min(losses)


def test_lightnings_callbacks_and_loggers_come_from_the_config(corpora):
    stopper = {
        "_target_": "pytorch_lightning.callbacks.EarlyStopping",
        "monitor": "validation/loss",
        "min_delta": 99,
        "patience": 1,
    }
    second = ["loggers.mine._target_=pytorch_lightning.loggers.CSVLogger", "loggers.mine.name=mine"]
    run = train(
        "encoder=bert",
        *corpora["lm"],
        "trainer.val_check_interval=2",
        *second,
        *(f"callbacks.stop.{key}={value}" for key, value in stopper.items()),
    )
    with (run.run_dir / "mine/version_0/metrics.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file) if row["validation/loss"]] == ["2", "4"]
    assert plait.train([f"resume={run.run_dir}", "callbacks.stop=null"]).metrics["step"] == 12


def test_divergence_stops_the_run_and_leaves_the_last_good_model(corpora):
    with pytest.raises(RunFailed, match=r"not finite.*last good model.*optim\.lr"):
        train(
            "encoder=bert",
            *corpora["lm"],
            "run_dir=run",
            "trainer.val_check_interval=4",
            "checkpoint.every_n_steps=1",
            *meddle("Poison", step=6),
        )
    assert plait.load("run").encode(["cat"]).pooled_output.isfinite().all()
    assert all(each.isfinite().all() for each in last_weights("run").values())


# A broken model gives all of a context's tokens one score, which is no worse than the baseline.
@pytest.mark.parametrize("task", [task for task in TASKS if task != "question_answering"])
@pytest.mark.parametrize("steps", [1, 12])
def test_a_finite_loss_far_above_the_baseline_is_a_failure(task, steps, corpora):
    with pytest.raises(RunFailed, match=r"learned nothing.*diverged.*optim\.lr below 30"):
        train(*corpora[task], "optim.lr=30", f"trainer.max_steps={steps}", "run_dir=run")
    assert not Path("run/metrics.json").exists()


def test_overfitting_is_not_divergence():
    write("a.csv", "text,label\n" + "cat,a\nsoup,b\n" * 8)
    write("b.csv", "text,label\nthe cat,b\nthe soup,a\n")
    settings = "task=classification", "data.train=a.csv", "data.validation=b.csv"
    settings += ("task.label_smoothing=0", "optim.lr=1e-2", "trainer.max_steps=40")
    last = train(*settings).metrics["validation_last"]
    assert last["loss"] > FAR * last["baseline_loss"]  # even once it is calibrated


def test_running_out_of_memory_suggests_micro_batches(corpora, cli):
    output = cli("train", *SMALL, *corpora["lm"], *meddle("Exhaust", step=1))
    assert (output.status, "micro_batch_size" in output.err, "Traceback" in output.err) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["data.max_length=600"], ["600", "encoder.max_positions"]),
        (["data.train=nowhere.txt"], ["nowhere.txt"]),
        (["data.train=empty.txt"], ["empty.txt", "no rows"]),
        (["data.train=one.txt"], ["too few", "data.validation"]),
        (["data.test=one.txt"], ["data.train"]),
        (["task=regression"], ["data.train"]),
        (["encoder=basic_rnn", "encoder.hidden_size=33"], ["even"]),
        (["data.train=one.txt", "data.streaming=true"], ["trainer.max_steps"]),
        (["run_dir=."], ["not empty"]),
        (["trainer.num_nodes=2"], ["torchrun"]),
        (["callbacks.x._target_=os.getcwd"], ["not a pytorch_lightning Callback"]),
        (["data.train=one.txt", "data.validation=two.txt", "monitor=acuracy"], ["accuracy"]),
    ],
)
def test_an_impossible_run_is_refused_and_leaves_nothing(overrides, words, cli):
    write("empty.txt", " \n")
    write("one.txt", "one line\n")
    write("two.txt", "line one\n")
    assert cli("train", *overrides).refuses(*words)
    assert not list(Path().glob("runs/*"))


def test_no_run_overwrites_another(corpora, cli):
    first, second = (train(*corpora["lm"], "trainer.max_steps=1").run_dir for _ in range(2))
    assert first != second
    assert cli("train", *SMALL, *corpora["lm"], "trainer.max_steps=1", f"run_dir={first}").refuses(
        "finished run"
    )


@pytest.mark.draws
def test_labels_that_look_like_markup_stay_text(cli):
    labels = ["$\\frac$", "[/red]", "${oc.env:HOME}", "好评"]
    write(
        "${x} $y$.csv", "text,label\n" + "".join(f"text {n},{labels[n % 4]}\n" for n in range(40))
    )
    output = cli(
        "train",
        *SMALL,
        "task=classification",
        "data.train=${x} $y$.csv",
        "run_dir=[b]${z}",
        "trainer.max_steps=1",
    )
    assert all(label in output.err for label in labels)
    assert Path("[b]${z}/confusion.png").exists()
    assert cli("train", "resume=[b]${z}", "trainer.max_steps=2").status == 0
    assert sorted(plait.load("[b]${z}").model.blueprint.labels) == sorted(labels)


@pytest.mark.parametrize("text", ["-x", "seed=", "it's $HOME "])
def test_the_log_obeys_no_label_and_the_suggested_commands_run(text, cli):
    labels = ["\x1b[2J", '"two\nlines"']
    rows = "".join(f"{text}{n},{labels[n % 2]}\n" for n in range(20))
    write("a.csv", "text,label\n" + rows)
    settings = ["train", *SMALL, "task=classification", "data.train=a.csv", "run_dir=-my run"]
    output = cli(*settings, "trainer.max_steps=1")
    log = Path("-my run/train.log").read_text()
    assert ("\x1b" in log, "\\x1b[2J" in log, "two\\nlines" in log) == (False, True, True)
    assert len(cli(*shlex.split(output.out.partition("Try next:   plait")[2])).lines) == 1
    assert cli(*settings).refuses("'resume=-my run'")
