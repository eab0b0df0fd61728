"""Training, scoring and predicting from Python, on tables in memory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas
import pytest

import plait
from helpers import SMALL, assert_same_weights, sentences, train
from plait.config.compose import Request, compose
from plait.config.overrides import as_overrides

ROWS = [{"text": " ".join(words), "label": topic} for words, topic in sentences(65)]
SETTINGS = [*SMALL, "encoder=bert", "task=classification", "trainer.max_steps=4"]
TABLES = {
    "records": lambda: ROWS,
    "columns": lambda: {name: np.array([row[name] for row in ROWS]) for name in ROWS[0]},
    "DataFrame": lambda: pandas.DataFrame(ROWS, index=range(65, 0, -1)).astype(
        {"label": "category"}
    ),
    "Dataset": lambda: datasets.Dataset.from_list(ROWS).class_encode_column("label"),
}


@pytest.fixture(scope="module")
def from_file(corpora, tmp_path_factory):
    return plait.train(
        [*SETTINGS, corpora["classification"][1], f"run_dir={tmp_path_factory.mktemp('run')}"]
    )


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_what_its_file_does(kind, from_file, corpora):
    assert_same_weights(plait.train(SETTINGS, train=TABLES[kind]()).run_dir, from_file.run_dir)
    path = corpora["classification"][1].partition("=")[2]
    assert plait.evaluate(from_file, TABLES[kind]()) == plait.evaluate(plait.load(from_file), path)
    assert plait.predict(from_file, TABLES[kind]()) == plait.predict(
        from_file, [n["text"] for n in ROWS]
    )


def test_a_run_from_a_table_can_be_lengthened():
    run = plait.train(SETTINGS, train=ROWS[:50], validation=ROWS[50:])
    assert plait.train({"resume": run, "trainer.max_steps": 6}).metrics["validation"]["rows"] == 15


def test_a_refusal_names_the_tables_row():
    frame = pandas.DataFrame([*ROWS[:2], {"text": "a cat", "label": None}])
    with pytest.raises(plait.PlaitError, match=r"^The train table, row 3: the label is missing"):
        plait.train(SETTINGS, train=frame)
    with pytest.raises(plait.PlaitError, match="text: 2, label: 1"):
        plait.train(SETTINGS, train={"text": ["a", "b"], "label": ["c"]})
    with pytest.raises(plait.PlaitError, match="Give one of them"):
        plait.train(SETTINGS, train=datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)))
    with pytest.raises(plait.PlaitError, match="Drop one"):
        plait.train([*SETTINGS, "data.train=a.csv"], train=ROWS)


def test_settings_as_a_dict_are_those_of_the_command_line():
    given = {
        "encoder": "bert_mini",
        "task": {"name": "embedding", "query_prefix": "问, it's ${a}: ", "widths": (8, 4)},
        "data": {"train": [Path("a, b.csv"), "c.csv"], "query": "007", "header": False},
        "optim.lr": 1e-5,
        "trainer.max_time": "00:00:01:00",
        "loggers": {"tensorboard": None},
    }
    config = compose(Request(as_overrides(given)))
    assert (config.encoder["hidden_size"], config.optim.lr, config.data.header) == (
        256,
        1e-5,
        False,
    )
    assert (config.task["query_prefix"], config.task["widths"]) == ("问, it's ${a}: ", [8, 4])
    assert (config.data.train, config.data.columns["query"]) == (["a, b.csv", "c.csv"], "007")
    assert (config.trainer.max_time, config.loggers["tensorboard"]) == ("00:00:01:00", None)
    weights = {"task": "classification", "task.class_weights": {"good": 2}}
    assert compose(Request(as_overrides(weights))).task["class_weights"] == {"good": 2}
    with pytest.raises(plait.PlaitError, match=r"Did you mean optim\.lr"):
        plait.train({"optim": {"lrr": 1}})


def test_results_print_as_tables(from_file):
    scores = plait.evaluate(from_file, ROWS[:9], report="report.html")
    for result, accuracy in (
        (from_file, from_file.metrics["validation"]["accuracy"]),
        (scores, scores["accuracy"]),
    ):
        assert f"accuracy            {accuracy:.4f} (baseline " in repr(result)
        assert f"<td>accuracy</td><td>{accuracy:.4f}" in result._repr_html_()
    assert Path("report.html").stat().st_size


def test_predictions_join_back_to_a_frame_with_gaps(from_file):
    frame = pandas.DataFrame(
        {"note": ["the cat", None, "old soup"], "other": ["a b", "c d", "e f"]}, index=[9, 4, 2]
    )
    model = plait.load(from_file)
    with pytest.raises(plait.PlaitError, match="columns="):
        model.predict(frame)
    found = model.predict(frame, columns={"text": "note"}, probabilities=True)
    assert found == model.predict(frame["note"], probabilities=True)
    joined = frame.join(found.to_pandas())
    assert joined["probability_food"][2] == found[2]["probabilities"]["food"]
    assert joined["label"].isna().tolist() == [False, True, False]
    assert model.embed(frame["note"]).isnan().all(1).tolist() == [False, True, False]


def test_other_tasks_take_their_fields_from_a_table(trained):
    model = plait.load(trained("bert", "question_answering"))
    asked = {"question": "which animal", "context": "the old cat"}
    assert (
        model.predict(asked)
        == model.predict([asked | {"id": 1}])
        == model.predict([tuple(asked.values())])
    )
    words = [words for words, _ in sentences(20)]
    frame = pandas.DataFrame(
        {"tokens": map(np.array, words), "tags": [["O"] * (len(n) - 1) + ["B-x"] for n in words]}
    )
    run = plait.train([*SMALL, "task=token_classification", "trainer.max_steps=2"], train=frame)
    assert [len(each["tags"]) for each in plait.predict(run, frame)] == list(map(len, words))


def test_training_tunes_the_process_and_takes_that_back(corpora, monkeypatch):
    from plait.run import fit

    seen, run = [], fit.run
    monkeypatch.setattr(fit, "run", lambda *each: (seen.append(dict(os.environ)), run(*each)))
    train(*corpora["mlm"], "trainer.max_steps=1")
    assert seen[0]["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == "128"
    assert "ONEDNN_PRIMITIVE_CACHE_CAPACITY" not in os.environ


def test_the_help_and_a_mistyped_key_wait_for_no_torch():
    script = """
import sys
import plait
from plait.cli.main import main
main(["--help"])
try:
    main(["train", "trainer.max_step=3"])
finally:
    print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.split()[-1], done.returncode) == ("False", 2)
    assert "Did you mean trainer.max_steps" in done.stderr


def test_every_public_name_is_there():
    assert all(getattr(plait, name) is not None for name in plait.__all__)
    assert sorted(plait.__all__) == sorted(plait._MODULES)


def test_answers_keep_their_rows_when_they_are_sorted(from_file):
    table = pandas.DataFrame({"text": ["the cat", None, "old soup"]}, index=[7, 3, 5])
    answers = plait.predict(from_file, table)
    expected = answers.to_pandas()
    answers.reverse()
    pandas.testing.assert_frame_equal(answers.to_pandas(), expected[::-1])


def test_a_blank_record_is_a_blank_row(from_file):
    answers = plait.predict(from_file, [{"text": "the cat"}, {"text": None}, {"text": " "}])
    assert list(map(bool, answers)) == [True, False, False]


def test_the_name_of_a_file_is_not_taken_for_a_text(from_file):
    Path("new.csv").write_text("text\nthe cat\n")
    with pytest.raises(plait.PlaitError, match="is a file"):
        plait.predict(from_file, "new.csv")
    assert len(plait.predict(from_file, ["new.csv"])) == 1


@pytest.mark.parametrize("form", ["transformers", "onnx"])
def test_a_loaded_model_is_scored_with_its_options_and_the_settings(form, from_file, cli):
    assert cli("export", from_file.run_dir, "out", f"--format={form}").status == 0
    settings = {"data.max_length": 5, "data.windows": False}
    cut = plait.evaluate("out", ROWS, settings)["loss"]
    assert cut != plait.evaluate("out", ROWS)["loss"]
    assert cut == plait.evaluate(plait.load("out"), ROWS, settings)["loss"]
    assert cut == plait.evaluate(plait.load("out", max_length=5, windows=False), ROWS)["loss"]


def test_a_run_resumes_with_its_table_once_the_cache_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    run = plait.train(SETTINGS, train=ROWS)
    shutil.rmtree(tmp_path / "cache")
    longer = plait.train({"resume": run.run_dir, "trainer.max_steps": 6}, train=ROWS)
    assert longer.metrics["step"] == 6
