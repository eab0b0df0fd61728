"""Predictions to work with: more of each answer, the input's columns, and files."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest

import plait
from helpers import write
from plait.cli import outputs

TEXTS = ["the cat", "old soup"]


@pytest.fixture
def run(trained):
    return trained("bert", "classification").run_dir


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_classifier_lists_more_labels_and_abstains(run, cli):
    plain, _ = cli("predict", run, *TEXTS).lines
    more, _ = cli("predict", run, "--probabilities", *TEXTS, "--top-k=3").lines
    assert more["top"][0] == plain
    assert {each["label"]: each["score"] for each in more["top"]} == more["probabilities"]
    assert sum(more["probabilities"].values()) == pytest.approx(1)
    model = plait.load(run)
    assert model.predict(TEXTS, threshold=plain["score"])[0] == plain
    assert model.predict(TEXTS, threshold=plain["score"] + 1e-6)[0] == plain | {"label": None}


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        (
            "a.csv",
            "id,text\n\n007,the cat\n,\nx, \n\n9,old soup\n,\n",
            ["", "007", "", "x", "", "9", ""],
        ),
        ("a.csv", 'text\r\n""\r\nthe cat\r\n\r\n\r\n\r\nold soup\r\n""\r\n', None),
        ("a.txt", "\nthe cat\n\n \n\nold soup\n\n", None),
        (
            "a.jsonl",
            "".join(
                f'{{"text": {n}}}\n'
                for n in ["null", '"the cat"', '""', '" "', "null", '"old soup"', '""']
            ),
            None,
        ),
    ],
)
def test_a_file_gets_a_row_for_every_row_of_the_input(name, content, ids, run, cli):
    keep = ["--keep=id"] if ids else []
    assert cli("predict", run, "--input", write(name, content), *keep, "--output=out.csv").out == ""
    one, other = (each["label"] for each in plait.load(run).predict(TEXTS))
    assert [row["label"] for row in table("out.csv")] == ["", one, "", "", "", other, ""]
    assert not ids or [row["id"] for row in table("out.csv")] == ids
    assert cli("encode", run, "--input", name, "--output=out.npy").status == 0
    vectors = np.load("out.npy")
    assert np.isnan(vectors).all(1).tolist() == [True, False, True, True, True, False, True]
    np.testing.assert_allclose(vectors[[1, 5]], plait.load(run).embed(TEXTS), atol=1e-6)


def test_a_sheets_empty_rows_count_too(run, cli):
    book = openpyxl.Workbook()
    for row in (["id", "text"], [1, TEXTS[0]], [], [3, TEXTS[1]]):
        book.active.append(row)
    book.save("a.xlsx")
    lines = cli("predict", run, "--input=a.xlsx", "--keep=id").lines
    assert [(each["id"], each["score"] is None) for each in lines] == [
        ("1", False),
        (None, True),
        ("3", False),
    ]


def test_kept_cells_keep_their_types_and_are_never_overwritten(run, cli, monkeypatch):
    monkeypatch.setattr(outputs, "CHUNK", 1)
    records = [
        {"id": 7, "label": None, "text": None},
        {"id": 8, "label": "gold", "text": "the cat"},
    ]
    write("a.jsonl", "\n".join(map(json.dumps, records)))
    common = "predict", run, "--input=a.jsonl", "--keep=id,label", "--top-k=2"
    blank, answered = cli(*common).lines
    assert blank == {"id": 7, **dict.fromkeys(("input_label", "label", "score", "top"))}
    assert answered == {"id": 8, "input_label": "gold"} | plait.predict(run, "the cat", top_k=2)[0]
    assert cli(*common, "--output=out.parquet").status == 0
    frame = pandas.read_parquet("out.parquet")
    assert (frame["id"].tolist(), list(frame["top"][1])) == ([7, 8], answered["top"])
    assert cli(*common, "--output=out.jsonl").status == 0
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == [blank, answered]
    assert cli(*common, "--output=out.csv").status == 0
    assert table("out.csv")[1]["label_2"] == answered["top"][1]["label"]


def test_cells_stay_text_in_a_spreadsheet(run, cli):
    write("a.csv", 'id,text\n=1+1,"@猫, ""the""\ncat"\n-3,-old soup\n')
    assert cli("predict", run, "--input=a.csv", "--keep=*", "--output=out.csv").status == 0
    assert [(row["id"], row["text"]) for row in table("out.csv")] == [
        ("'=1+1", '\'@猫, "the"\ncat'),
        ("-3", "'-old soup"),
    ]
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["predict", "--output=a.csv"], "among the input"),
        (["predict", "--output=out.npy"], ".parquet"),
        (["predict", "--output=out.xls"], ".csv"),
        (["predict", "--keep=name"], "Its columns are id, text"),
        (["encode", "--keep=id", "--output=out.npy"], "vectors alone"),
    ],
)
def test_an_output_that_cannot_be_right_is_refused(arguments, words, run, cli):
    write("a.csv", "id,text\n1,the cat\n")
    assert cli(arguments[0], run, "--input=a.csv", *arguments[1:]).refuses(words)
    assert Path("a.csv").read_text() == "id,text\n1,the cat\n"


def test_a_bad_row_leaves_an_earlier_output_as_it_was(run, cli):
    write("a.csv", "id,text\n" + "1,the cat\n" * 600 + "2,a,b\n")
    assert cli("predict", run, "--input=a.csv", "--output", write("out.csv", "old")).refuses(
        "line 602"
    )
    assert Path("out.csv").read_text() == "old"


def test_a_long_job_shows_its_progress(run, cli, monkeypatch):
    monkeypatch.setattr(outputs, "SECONDS_BETWEEN_LINES", 0)
    output = cli("predict", run, "--input", write("a.txt", "cat\nsoup\n"))
    assert (len(output.lines), "2 rows, " in output.err) == (2, True)


def test_a_library_that_is_not_installed_is_named(run, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    output = cli("predict", run, *TEXTS, "--output", "answers.parquet")
    assert output.status == 1
    assert "pyarrow.parquet" in output.err
    assert "Traceback" not in output.err
    assert not Path("answers.parquet").exists()


def test_an_earlier_output_keeps_all_of_its_columns(run, cli):
    write("first.csv", "input_label,label,text\ntrue,guessed,the cat\n")
    (line,) = cli("predict", run, "--input=first.csv", "--keep=*", "data.text=text").lines
    assert (line["input_label"], line["input_input_label"]) == ("true", "guessed")


def test_a_key_that_comes_late_is_not_dropped_in_silence(run, cli):
    write("late.jsonl", '{"text": "cat"}\n' * 3000 + '{"text": "soup", "id": 4}\n')
    output = cli("predict", run, "--input=late.jsonl", "--keep=*", "--output=out.csv")
    assert output.refuses("line 3001", "no id")


def test_input_with_no_text_at_all_is_refused(run, cli):
    write("blank.csv", "id,text\n1,\n2,\n")
    assert cli("encode", run, "--input=blank.csv", "--output=out.npy").refuses("is blank")
    assert not Path("out.npy").exists()


def test_a_switch_can_be_turned_off(run, cli):
    (line,) = cli("predict", run, "--probabilities", "no", "the cat").lines
    assert "probabilities" not in line
