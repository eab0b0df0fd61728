"""The linear baseline, the advice, report.html and predictions.csv."""

import csv
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import plait
from helpers import sentences, task_for, tokenizer_for, train
from plait.run.charts import draw
from plait_plugins.tasks import _linear

LEARN = "trainer.max_steps=100", "optim.lr=4e-3"
MARKUP = '</td><script>alert("x")</script><img src=x> {{ 7*7 }} 好'


class Page(HTMLParser):
    """Its tags, and each table's rows by the heading above it."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.tables = set(), [], {}
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.text = ""
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.text = getattr(self, "text", "") + data

    def handle_endtag(self, tag):
        if tag == "h2":
            self.rows = self.tables[self.text] = []
        elif tag in ("td", "th"):
            self.rows[-1].append(self.text)


def write_rows(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def topics(count, seed):
    return [(" ".join(words), topic) for words, topic in sentences(count, seed)]


def test_the_page_finds_a_wrong_label_and_shows_its_text_as_text(trained, cli):
    run = trained("bert", "classification", *LEARN).run_dir
    write_rows("a.csv", [*topics(20, 3), (f"cat cat {MARKUP} cat", "food")])
    output = cli("evaluate", run, "data.test=a.csv", "data.max_length=200")
    page = Page(re.search("Report: (.*)", output.err)[1])
    (mistake,) = page.tables["Most confident errors: likely label mistakes"][1:]
    assert mistake[:3] == [f"cat cat {MARKUP} cat", "food", "animal"]
    assert page.tables["Most confused pairs"][1:] == [["food", "animal", "1", "0"]]
    assert page.tables["Choosing a threshold to abstain below"][1] == [
        "0",
        "1.000",
        "0.952",
        "21",
        "1",
    ]
    assert "script" not in page.tags
    assert [each[:10] for each in page.links] == ["data:image"] * 2

    assert "Report" not in cli("evaluate", run, "data.test=a.csv", "--no-report").err
    assert cli("evaluate", run, "data.test=a.csv", "--report=a.csv").refuses("ends in .html")
    assert cli("evaluate", run, "data.test=a.csv", "--report=new/b.html").lines
    assert "Scores" in Page("new/b.html").tables


def test_every_label_is_listed_worst_first_and_cells_stay_text():
    labels = ["=1+1", MARKUP, *(f"label {n}" for n in range(148))]
    write_rows(
        "a.csv", [(f"w{n} x{copy}", label) for n, label in enumerate(labels) for copy in "ab"]
    )
    write_rows("b.csv", [(f"=w{n}", label) for n, label in enumerate(labels)])
    run = train("task=classification", "data.train=a.csv", "data.validation=b.csv", *LEARN)
    _, *rows = Page(run.run_dir / "report.html").tables["Labels, worst first"]
    scores = [float(row[1]) for row in rows]
    assert ({row[0] for row in rows}, scores) == (set(labels), sorted(scores))
    assert scores[0] < scores[-1]
    assert run.metrics["validation"]["confusion"]["of"] == 150

    with (run.run_dir / "predictions.csv").open(encoding="utf-8-sig") as file:
        saved = list(csv.DictReader(file))
    assert (saved[0]["text"], saved[0]["label"], saved[1]["label"]) == ("'=w0", "'=1+1", MARKUP)
    right = sum(row["label"] == row["predicted_label"] for row in saved)
    assert right / 150 == pytest.approx(run.metrics["validation"]["accuracy"])


@pytest.mark.parametrize(
    ("task", "metric", "heading"),
    [
        ("classification", "accuracy", "Labels, worst first"),
        ("multi_label", "f1", "Labels, worst first"),
        ("token_classification", "f1", "Labels, worst first"),
        ("regression", "pearson", "Largest errors"),
    ],
)
def test_each_score_has_the_linear_one_beside_it(task, metric, heading, trained, corpora, cli):
    run = trained("bert", task)
    assert run.metrics["validation"][f"linear_{metric}"] > 0.75
    assert re.search(rf"\n  {metric} .*TF-IDF ", (run.run_dir / "train.log").read_text())
    assert len(Page(run.run_dir / "report.html").tables[heading]) > 2
    expected = run.metrics["validation"][f"linear_{metric}"]
    assert cli("evaluate", run.run_dir, corpora[task][2]).lines[0][f"linear_{metric}"] == expected
    cli("export", run.run_dir, "out")
    assert "data.train=FILE" in cli("evaluate", "out", corpora[task][2]).err
    assert cli("evaluate", "out", *corpora[task][1:3]).lines[0][f"linear_{metric}"] == expected


def test_the_linear_model_reads_chinese_and_stops_at_its_bound(monkeypatch):
    task = task_for("classification", tokenizer_for(["a"]), labels=("差", "好"))
    # Only the order of the characters tells them apart.
    words = [("不好吃", "差"), ("好吃不", "好")]
    rows = [
        plait.Row(task.fields, {"text": f"{start}{word}贵", "label": label})
        for start in "这那菜饭面汤"
        for word, label in words
    ]
    (scores,) = task.linear_scores(rows[:8], [rows[8:]])
    assert (scores["accuracy"], scores["rows"]) == (1, 8)
    monkeypatch.setattr(_linear, "MOST_WORK", 40)
    assert task.linear_scores(rows[:8], [rows[8:]])[0]["rows"] == 4


def test_a_run_that_loses_says_so_and_its_advice_runs(cli):
    write_rows("it's, a.csv", topics(100, 0))
    write_rows("b.csv", topics(40, 1))
    files = "data.train=it's, a.csv", "data.validation=b.csv", "task.class_weights={food:2}"
    run = train("task=classification", *files, "optim.lr=1e-9", "trainer.max_steps=30")
    log = (run.run_dir / "train.log").read_text()
    assert "loses to TF-IDF" in log
    assert "underfitted" in (run.run_dir / "report.html").read_text()
    advised = shlex.split(re.search("Train longer.*?: plait (.*)", log)[1])
    output = cli(*advised, "run_dir=next")
    assert (output.status, "loses" in output.out, "underfitted" in output.out) == (0, False, False)
    assert json.loads(Path("next/model/model.json").read_text())["task"]["class_weights"] == {
        "food": 2
    }


def test_the_baseline_can_be_left_out(corpora):
    run = train(*corpora["classification"], "linear_baseline=false", "trainer.max_steps=1")
    assert "linear_accuracy" not in run.metrics["validation"]


def test_a_model_that_always_gives_one_label_is_no_success():
    write_rows(
        "a.csv",
        [("好 好", "好")] * 40
        + [(f"好 {n}", "好") for n in range(50)]
        + [(f"好 好 {n}", "差") for n in range(6)],
    )
    write_rows("b.csv", [(f"好 {n}", "差" if n < 72 else "好") for n in range(70, 90)])
    files = "data.train=a.csv", "data.validation=b.csv"
    run = train("task=classification", *files, "trainer.max_steps=3", "optim.lr=0.03")
    log = (run.run_dir / "train.log").read_text()
    assert "macro_f1 is no better than that of ignoring the text" in log
    assert "It gets no row of 差 right" in log


def test_lines_of_one_point_are_seen_and_so_is_a_mark():
    lines = {"first": [(9, 1.0)], "second": [(9, 2.0)], "long": [(1, 3.0), (9, 2.5)]}
    axes = Figure().subplots()
    draw(plait.Chart("", "", "step", "loss", lines, marks={"branch": 4}), axes)
    markers = {line.get_label(): line.get_marker() for line in axes.lines}
    assert markers == {"first": "o", "second": "o", "long": "None", "branch": "None"}
    assert list(axes.lines[-1].get_xdata()) == [4, 4]
