"""No column that could be a second text or the label is dropped unseen."""

import itertools

import pytest

from helpers import read, train, write
from plait import PlaitError

CELLS = {
    "prose": lambda n: f"the soup number {n} was cold",
    "more": lambda n: f"a reply about dish {n} and its price",
    "topic": lambda n: ("service", "food")[n % 2],
    "mood": lambda n: ("up", "down", "level")[n % 3],
    "digit": lambda n: str(n % 3),
    "number": lambda n: str(1000 + n),
    "code": lambda n: f"t3_{n}x",
    "date": lambda n: f"2024-03-{n + 1:02}T10:00",
    "link": lambda n: f"https://example.org/{'long/' * 9}{n}",
    "flag": lambda n: ("true", "false")[n % 2],
}


def table(description):
    """From `NAME:KIND NAME:KIND`, a file of twelve rows."""
    names, kinds = zip(*(each.split(":") for each in description.split()), strict=True)
    rows = [[CELLS[kind](n) for kind in kinds] for n in range(12)]
    return write("a.csv", "".join(",".join(row) + "\n" for row in [names, *rows]))


@pytest.mark.parametrize("second", ["passage", "Document"])
def test_a_query_and_what_it_finds_are_a_pair(second):
    for order in itertools.permutations(["query:prose", f"{second}:more", "label:digit"]):
        assert read(table(" ".join(order)))[0] == (CELLS["prose"](0), CELLS["more"](0), "0")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("sentence:prose aspect:topic label:mood", "data.text=sentence data.text_pair=aspect"),
        ("title:more text:prose label:mood", "paired with title"),
        ("source:link text:prose reply:more label:mood", "paired with reply"),
        ("claim:topic evidence:prose label:mood", "paired with claim"),
        ("Tweet:prose Target:topic Stance:mood", "label could be column Target or Stance"),
        ("annotation_id:number text:prose label:topic mood:mood", "label or mood"),
        ("source:more text:prose label:mood", "paired with source"),
        ("review:prose stars:digit sentiment:mood", "sentiment or stars"),
        ("评论:prose 类别:topic 倾向:mood", "类别 or 倾向"),
    ],
)
def test_a_column_that_could_be_the_pair_or_the_label_is_refused(columns, message):
    with pytest.raises(PlaitError, match=message):
        read(table(columns))


def test_choosing_settles_only_what_was_chosen():
    path, text = table("Tweet:prose Target:topic Stance:mood"), CELLS["prose"](0)
    assert read(path, text="Tweet", text_pair="Target")[0] == (text, "service", "up")
    with pytest.raises(PlaitError, match=r"data\.text=Tweet data\.text_pair=Target"):
        read(path, label="Stance")
    assert read(path, label="Target")[0] == (text, "service")
    with pytest.raises(PlaitError, match="Target or Stance"):
        read(path, text="Tweet")
    path = table("text:prose reply:more label:mood")
    assert read(path, text="text")[0] == (text, "up")
    with pytest.raises(PlaitError, match="paired with reply"):
        read(path, label="label")


@pytest.mark.parametrize(
    "columns",
    [
        "id:number text:prose label:mood likes:digit ref:code posted:date page:link verified:flag",
        "text:prose label:mood label_text:mood source:topic userName:topic 发布时间:date",
        "annotation_id:number annotator:digit created_at:date sentiment:mood text:prose",
    ],
)
def test_other_columns_are_left_and_named(columns, cli):
    output = cli("data", "task=classification", f"data.train={table(columns)}")
    assert output.lines[0] == {"text": CELLS["prose"](0), "label": "up"}
    names = [each.split(":")[0] for each in columns.split()]
    unused = [name for name in names if name not in ("text", "label", "sentiment")]
    assert f"unused columns: {', '.join(unused)}\n" in output.err


def test_pretraining_takes_the_text_and_asks_nothing():
    assert read(table("title:more text:prose topic:topic"), "mlm")[0] == (CELLS["prose"](0),)


def test_a_model_reads_the_columns_that_were_chosen_for_it(cli):
    table("Tweet:prose Reply:more Target:topic Stance:mood")
    run = train("task=classification", "data.train=a.csv", "data.text=Tweet", "data.label=Target")
    (scores,) = cli("evaluate", run.run_dir, "data.test=a.csv").lines
    assert (scores["rows"], list(scores["per_class"])) == (12, ["food", "service"])
    assert len(cli("predict", run.run_dir, "--input=a.csv").lines) == 12
