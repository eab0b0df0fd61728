import csv
import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import plait
from helpers import PLAIT, ROOT, SMALL, assert_same_weights, process, train, wait_until, write
from meddlers import meddle
from plait.config.compose import Request, compose
from plait.sweeping.jobs import share_of_machine
from plait.sweeping.report import _doubts, write_results
from plait.sweeping.results import rankings, results_of
from plait.sweeping.space import read_space
from plait.sweeping.study import Study

RATES = "optim.lr=tag(log,interval(1e-4,1e-2))"


def results(folder="sweep"):
    with Path(folder, "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_grid_on_two_devices_equals_its_runs_alone(corpora, cli):
    common = [*SMALL, *corpora["lm"], "trainer.max_steps=6", "trainer.devices=2"]
    assert cli("train", "-m", *common, "optim.lr=1e-3,1e-2", "run_dir=sweep").status == 0
    assert [(row["optim.lr"], row["status"]) for row in results()] == [
        ("0.001", "complete"),
        ("0.01", "complete"),
    ]
    assert len(list(Path("sweep").rglob("metrics.json"))) == 2
    for number, rate in enumerate([1e-3, 1e-2]):
        assert_same_weights(
            f"sweep/trial-00{number}", plait.train([*common, f"optim.lr={rate}"]).run_dir
        )


@pytest.mark.draws
def test_a_killed_search_continues_and_its_best_can_be_rerun(corpora, cli):
    command = [
        "train",
        "-m",
        *SMALL,
        *corpora["classification"],
        "trainer.max_steps=8",
        "checkpoint.every_n_steps=2",
        *meddle("Dawdle"),
    ]
    command += ["sweep=tpe", "sweep.trials=6", RATES, "run_dir=sweep"]
    hold = write("hold-trial-002", "")
    driver = subprocess.Popen([*PLAIT, *command])
    wait_until(Path("waiting").exists, 300)
    (trial,) = psutil.Process(driver.pid).children()
    driver.kill()
    wait_until(lambda: has_ended(trial), 30)
    before, finished_at = results(), Path("sweep/trial-000/metrics.json").stat().st_mtime_ns
    assert [row["status"] for row in before] == ["complete", "complete", "running"]
    hold.unlink()

    assert cli(*command, "optim.warmup=0,0.1").refuses("different search space", "optim.warmup")
    output = cli(*command)
    after = results()
    assert [row["trial"] for row in after] == list("012345")
    assert {row["status"] for row in after} == {"complete"}
    assert [row["optim.lr"] for row in after[:3]] == [row["optim.lr"] for row in before]
    assert len({row["optim.lr"] for row in after}) == 6
    assert Path("sweep/trial-000/metrics.json").stat().st_mtime_ns == finished_at
    assert "after step 4" in Path("sweep/trial-002/train.log").read_text()
    assert "test" not in json.loads(Path("sweep/trial-000/metrics.json").read_text())
    assert all(Path("sweep", name).exists() for name in ("parameters.png", "curves.png"))

    rerun = next(line for line in output.out.splitlines() if line.startswith("Rerun")).partition(
        "plait "
    )[2]
    assert cli(*shlex.split(rerun), "run_dir=again").status == 0
    best = next(row for row in after if row["rank"] == "1")
    assert float(best["value"]) == max(float(row["value"]) for row in after)
    assert_same_weights("again", Path("sweep", best["folder"]))
    assert "test" in json.loads(Path("again/metrics.json").read_text())


def test_failures_are_recorded_and_other_tokenizers_are_ranked_apart(corpora, cli):
    common = ["train", "-m", *SMALL, *corpora["lm"], "trainer.max_steps=3", "sweep.parallel=2"]
    output = cli(*common, "tokenizer=word,char", "optim.lr=1e-3,1e30", "run_dir=sweep")
    assert [row["status"] for row in results()] == ["complete", "failed"] * 2
    assert "diverged" in results()[1]["reason"]
    assert [row["rank"] for row in results()[::2]] == ["1", "1"]
    assert "not comparable" in output.out
    assert not Path("sweep/best.yaml").exists()


def test_ctrl_c_leaves_no_trial_running_and_a_sweep_of_failures_fails(corpora, cli):
    command = [
        "train",
        "-m",
        *SMALL,
        *corpora["lm"],
        "trainer.max_steps=3",
        "optim.lr=1e30,1e31",
        "sweep.parallel=2",
        "run_dir=sweep",
    ]
    driver = subprocess.Popen([*PLAIT, *command], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: len(psutil.Process(driver.pid).children()) == 2)
    trials = psutil.Process(driver.pid).children()
    driver.send_signal(signal.SIGINT)
    assert "To continue" in driver.communicate(timeout=60)[1]
    assert (driver.returncode, any(trial.is_running() for trial in trials)) == (130, False)
    output = cli(*command)
    assert (output.status, "Every trial failed" in output.err, len(results())) == (1, True, 2)


def test_a_grid_of_seeds_through_submitit(corpora):
    output = process(
        "train",
        "-m",
        "hydra/launcher=submitit_local",
        *SMALL,
        *corpora["lm"],
        "trainer.max_steps=3",
        "seed=0,1",
        "run_dir=sweep",
    )
    assert output.status == 0, output.err
    values = [float(row["value"]) for row in results()]
    assert float(results()[0]["mean"]) == pytest.approx(sum(values) / 2)
    assert float(results()[0]["std"]) == pytest.approx(abs(values[0] - values[1]) / 2**0.5)
    assert "±" in output.out


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["optim.lrr=1,2"], ["optim.lr"]),
        (["encoder=bert,brt"], ["brt"]),
        (["batch_size=0,8"], ["above 0"]),
        ([RATES], ["sweep=tpe"]),
        (["sweep=tpe", "optim.lr=interval(1e-2,1e-4)"], ["not a usable range"]),
        (["sweep=tpe", "optim.lr=tag(log,interval(0,1))"], ["not a usable range"]),
        (["sweep=tpe", "optim.lr=interval(1e-4)"], ["Ranges look like"]),
        (["sweep=tpe", "encoder.dropout=interval(0,2)"], ["from 0 to 1"]),
        (["sweep=tpe", "batch_size=interval(8,32)"], ["int(interval"]),
        (["sweep=tpe", "tokenizer=bpe,word"], ["not comparable"]),
        (["sweep=tpe", "task.next_sentence=false,true"], ["not comparable"]),
        (["sweep=tpe", "task.pack=false,true"], ["not comparable"]),
        (["sweep=tpe", "data.max_length=16,32"], ["not comparable"]),
        (["sweep=tpe", "task=classification", "task.positive_label=a,b"], ["not comparable"]),
        (["sweep=tpe", "data.holdout=interval(0.1,0.3)"], ["not comparable"]),
        (["sweep=tpe", "trainer.limit_val_batches=1,2"], ["not comparable"]),
        (["seed=0,1", f"data.train={__file__}", f"data.test={__file__}"], ["holds out"]),
        (["seed=0"], ["nothing to sweep"]),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(overrides, words, cli):
    assert cli("train", "-m", *overrides).refuses(*words)
    assert not Path("runs").exists()


def test_spaces_come_from_conf_and_from_paths_as_typed():
    space = read_space(Request(["sweep=optimiser", "optim.warmup=0.1", "batch_size=range(8,33,8)"]))
    assert list(space.dimensions) == ["batch_size", "optim.lr", "optim.weight_decay"]
    assert (space.dimensions["batch_size"].high, space.dimensions["optim.lr"].log) == (32, True)
    for name in ("甲 (1).txt", "=乙.txt", "a,b.txt"):
        write(name, "text")
    grid = read_space(Request(["data.train=甲 (1).txt,=乙.txt", "data.test=a,b.txt"])).grid()
    assert grid == [{"data.train": "甲 (1).txt"}, {"data.train": "=乙.txt"}]


def play(study, losses, done=True):
    """Stand in for a trial's process: leave the files that it would have written."""
    trial = study.next_trial()
    folder = study.run_folder(trial.number)
    validations = [
        {"step": 10 * (n + 1), "seconds": n, "loss": loss} for n, loss in enumerate(losses)
    ]
    write(
        folder.history,
        json.dumps(
            {
                "monitor": "loss",
                "minimise": True,
                "steps": 40,
                "yardstick": "",
                "validations": validations,
            }
        ),
    )
    if done:
        write(folder.metrics, json.dumps({"validation": {"loss": min(losses)}}))
        study.record(trial, "")
    return trial


def test_a_lagging_trial_is_pruned_and_a_finished_one_is_not(tmp_path):
    study = Study(read_space(Request(["sweep=random", "sweep.startup_trials=2", RATES])), tmp_path)
    play(study, [5, 4, 3, 2]), play(study, [6, 5, 4, 3])
    assert not study.prunes(play(study, [5.4], done=False))
    assert study.prunes(play(study, [5.4, 4.9], done=False))
    play(study, [9, 9, 9, 9])
    found = results_of(study)
    assert [(each.status, each.steps) for each in found[3:]] == [("pruned", 20), ("complete", 40)]


def test_seeds_rank_by_their_mean_and_text_is_no_formula(tmp_path):
    for name in ("=1+1", "b"):
        write(name, "text")
    study = Study(read_space(Request(["data.train==1+1,b", "seed=0,1"])), tmp_path)
    for loss in (1, 9, 4, 4.5):
        play(study, [loss])
    write_results(study)
    assert [(row["data.train"], row["rank"]) for row in results(tmp_path)[::2]] == [
        ("'=1+1", "2"),
        ("b", "1"),
    ]


def test_a_setting_that_failed_on_some_seeds_ranks_last(tmp_path):
    study = Study(read_space(Request(["optim.lr=1,0.1", "seed=0,1"])), tmp_path)
    study.record(study.next_trial(), "diverged")
    for loss in (1, 4, 5):
        play(study, [loss])
    (ranked,) = rankings(results_of(study))
    assert [(each.values, each.failures) for each in ranked] == [([4, 5], 0), ([1], 1)]


def test_a_study_of_format_version_1_opens():
    shutil.copytree(ROOT / "tests/fixtures/version_1/sweep", "sweep")
    command = [
        "encoder=basic_rnn",
        "encoder.hidden_size=8",
        "task=lm",
        "trainer.max_steps=2",
        "sweep=tpe",
        "sweep.trials=3",
        RATES,
    ]
    study = Study(read_space(Request(command)), Path("sweep"))
    assert [each.value for each in results_of(study)] == [float(row["value"]) for row in results()]
    assert study.next_trial().number == 2


@pytest.mark.parametrize("retries", [0, 2])
def test_a_study_goes_on_after_its_journal_was_cut(retries, tmp_path):
    request = Request(["optim.lr=1,2,3"])
    study, journal = Study(read_space(request), tmp_path), tmp_path / "study.journal"
    play(study, [5]), play(study, [4])
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines)[:-9] + lines[0] * retries)
    study = Study(read_space(request), tmp_path)
    assert [play(study, [loss]).number for loss in (4, 3)] == [1, 2]
    found = results_of(Study(read_space(request), tmp_path))
    assert [each.value for each in found] == [5, 4, 3]

    journal.write_bytes(journal.read_bytes().replace(lines[3], lines[3][:9]))
    with pytest.raises(plait.PlaitError, match="line 4 is damaged"):
        Study(read_space(request), tmp_path)


def test_trials_of_format_version_1_are_ranked_with_new_ones():
    shutil.copytree(ROOT / "tests/fixtures/version_1", "saved")
    os.chdir("saved")
    Path("study").mkdir()
    study = Study(read_space(Request(["optim.lr=1,2"])), Path("study"))
    for number in range(2):
        study.next_trial()
        shutil.copytree("stopped_run", study.run_folder(number).path)
    plait.train(["resume=study/trial-001"])
    study = Study(read_space(Request(["optim.lr=1,2"])), Path("study"))
    assert study.history(0)["yardstick"] == study.history(1)["yardstick"]


@pytest.mark.parametrize(
    ("devices", "used"), [("[4,5]", ["45", "45"]), (2, ["01", "23"]), ("auto", ["0123", "4567"])]
)
def test_parallel_trials_use_the_gpus_that_were_named(devices, used, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 8)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    config = compose(Request([f"trainer.devices={devices}", "sweep.parallel=2"]))
    for slot, expected in enumerate(used):
        visible = share_of_machine(config, slot).get("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
        numbers = [4, 5] if devices == "[4,5]" else range(len(expected))
        assert "".join(visible.split(",")[n] for n in numbers) == expected


def test_a_study_of_format_version_1_keeps_its_hold_out(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/version_1/stopped_on_other_rows", "saved")
    os.chdir("saved")
    old, request = plait.train(["resume=passages"]), Request(["seed=0,1"])
    journal, rows = tmp_path / "study.journal", []
    for _ in ("new", "old"):
        for key, value in Study(read_space(request), tmp_path).trial_environment().items():
            monkeypatch.setenv(key, value)
        run = train("task=lm", "data.train=repeated.txt", "trainer.max_steps=1")
        rows.append(run.metrics["validation"]["rows"])
        older = journal.read_text().replace(',"data_version":2', "")
        journal.write_text(older.replace('"encoder.pooler":null', '"encoder.pooler":"dense"'))
    assert rows[0] != rows[1] == old.metrics["validation"]["rows"]


def test_a_finished_grid_takes_more_values_and_seeds(corpora, cli):
    common = ["train", "-m", *SMALL, *corpora["classification"], "trainer.max_steps=2"]
    common += ["run_dir=sweep", "sweep.parallel=2"]
    assert "Even the winner loses to TF-IDF" in cli(*common, "optim.lr=2e-9,3e-9").out
    finished_at = Path("sweep/trial-001/metrics.json").stat().st_mtime_ns
    assert cli(*common, "optim.lr=1e-9,2e-9").refuses("must keep those that it has")
    assert cli(*common, "optim.lr=1e-9,2e-9,3e-9", "optim.warmup=0").refuses("optim.warmup")
    assert cli(*common, "optim.lr=2e-9,3e-9", "seed=1,2").refuses("seed")

    output = cli(*common, "seed=1,0", "optim.lr=3e-9,2e-9", "monitor=null")
    assert "of which 2 are done" in output.err
    rows = results()
    assert [(float(row["optim.lr"]), row["seed"]) for row in rows] == [
        *((2e-9, "0"), (3e-9, "0"), (3e-9, "1"), (2e-9, "1"))
    ]
    assert Path("sweep/trial-001/metrics.json").stat().st_mtime_ns == finished_at
    for row in rows:
        scores = json.loads(Path("sweep", row["folder"], "metrics.json").read_text())["validation"]
        assert all(float(row[name]) == scores[name] for name in ("loss", "accuracy", "f1", "mcc"))
        assert float(row["seconds"]) > 0

    more = Request([*common[2:], "optim.lr=1e-9,2e-9,3e-9", "seed=0,1"])
    study = Study(read_space(more), Path("sweep"))
    assert (study.size, study.next_trial().number) == (6, 4)
    assert results_of(study)[4].parameters == {"optim.lr": "1e-09", "seed": "0"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_grid_gains_a_group_or_a_chosen_key_and_opens_again(version, tmp_path, monkeypatch):
    monkeypatch.setattr("plait.sweeping.study.DATA_VERSION", version)
    play(Study(read_space(Request(["seed=0,1"])), tmp_path), [5])
    more = ["seed=0,1", "encoder=gru,bert", "optim.lr=1e-3,null"]
    for _ in range(2):
        study = Study(read_space(Request(more)), tmp_path)
        first = results_of(study)[0].parameters
        assert (study.size, first) == (8, {"seed": "0", "encoder": "bert", "optim.lr": "null"})


@pytest.mark.parametrize(
    ("seeds", "losses", "doubt"),
    [
        (["seed=0,1"], [1, 3, 2, 3], "lead of 0.5000 is within the seeds' spread of 1.4142"),
        (["seed=0,1"], [1, 1.1, 2, 2.1], None),
        ([], [1, 2], "leads by 1.0000 on one seed"),
    ],
)
def test_a_lead_that_may_be_luck_is_called_so(seeds, losses, doubt, tmp_path):
    study = Study(read_space(Request(["optim.lr=1,2", *seeds])), tmp_path)
    for loss in losses:
        play(study, [loss])
    lines = _doubts(study, rankings(results_of(study))[0])
    assert doubt in lines[0] if doubt else lines == []
