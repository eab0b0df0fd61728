"""Text files that are more than a text on each line: wrapped prose, fastText, folders of labels."""

import random
import textwrap

import pytest

import plait
from helpers import FILLER, read, train, write
from plait.sources import wrapped

CLASSIFY = "data", "task=classification"


def prose(count, seed=0):
    generator = random.Random(seed)
    words = [*FILLER, "well-known", "Maria", "Ōe", "I", "said,", "then--quietly", "--"]

    def sentence():
        return " ".join(["So", *generator.choices(words, k=generator.randint(4, 25)), "ends."])

    return [" ".join(sentence() for _ in range(generator.randint(1, 6))) for _ in range(count)]


def chinese(count):
    generator = random.Random(0)
    clauses = ["他说“好”", "天色已晚", "众人都在园中看花", "用了USB20", "不知何处去"]
    return [
        "".join(generator.choice(clauses) + generator.choice("，，。") for _ in range(n + 9))
        + "完"
        + "。．"[n % 2]
        for n in range(count)
    ]


def texts(path, **options):
    return [text for (text,) in read(path, "mlm", **options)]


@pytest.mark.parametrize("width", [40, 72, 120])
@pytest.mark.parametrize("end", ["\n", "\r\n", " \n"])
def test_wrapped_prose_gives_its_paragraphs(width, end):
    paragraphs = prose(30, width)
    filled = [end.join(textwrap.wrap(each, width)) for each in paragraphs]
    assert texts(write("a.txt", (2 * end).join(filled))) == paragraphs


@pytest.mark.parametrize("between", ["\n\n", "\n"])
def test_chinese_is_joined_without_spaces(between):
    paragraphs = [f"　　{each}" for each in chinese(20)]
    filled = ["\n".join(each[n : n + 30] for n in range(0, len(each), 30)) for each in paragraphs]
    assert texts(write("a.txt", between.join(filled))) == paragraphs


def test_with_no_empty_lines_an_indent_or_a_short_line_ends_a_paragraph():
    paragraphs = [f"  {each}" for each in prose(30) if len(each) > 70]
    assert texts(write("a.txt", "\n".join(textwrap.fill(n) for n in paragraphs))) == paragraphs
    filled = [each for each in map(textwrap.wrap, prose(60)) if len(each[-1]) < 50]
    found = texts(write("a.txt", "\n".join(line for each in filled for line in each)))
    assert [each.replace(" ", "") for each in found] == [
        "".join(n).replace(" ", "") for n in filled
    ]


LINES = {
    "sentences": [each[: each.index(".") + 1] for each in prose(200)],
    "paragraphs": prose(50),
    "of like length": [f"the order number {n:03} of this customer came on time" for n in range(99)],
    "in blocks": [f"the order number {n:03} came on time to them" * bool(n % 5) for n in range(99)],
    "with stops": [f"Order {n:03} came late. The customer did not mind it" for n in range(99)],
    "verse": ["The river runs, the evening falls, and I", "Am left to count the stars"] * 30,
    "cut short": [each[:50].lower() + "x" for each in prose(99) if len(each) > 50],
    "cut Chinese": [each[:20] for each in chinese(99)],
    "about fastText": ["Write __label__a before a text", "Then train", "Then test"],
    "headlines": [f"第{n:03}届城市马拉松今日在江边举行选手众多" for n in range(99)],
}


@pytest.mark.parametrize("kind", LINES)
def test_a_text_on_each_line_stays_so(kind):
    assert texts(write("a.txt", "\n".join(LINES[kind]))) == list(filter(None, LINES[kind]))


def test_the_summary_says_which_reading_and_a_key_overrules_it(cli):
    filled = "\n\n".join(map(textwrap.fill, prose(9)))
    write("set/book.txt", filled)
    write("set/notes.txt", "One note\nAnother\n\nA third\n")
    summary = cli("data", "data.train=set").err
    assert "in book.txt:\n    read as hard-wrapped" in summary
    assert "in notes.txt:\n    read as a text on each line" in summary
    lines = cli("data", "data.train=set/book.txt", "data.unwrap=false").lines
    assert [each["text"] for each in lines] == list(filter(None, filled.splitlines()))
    assert texts("set/notes.txt", unwrap=True) == ["One note Another", "A third"]


@pytest.mark.parametrize("settings", [["task=lm"], ["task=mlm", "task.next_sentence=true"]])
def test_wrapped_and_unwrapped_text_train_the_same_model(settings, cli, monkeypatch):
    monkeypatch.setattr(wrapped, "PART", 30_000)
    paragraphs = [*prose(40), " ".join(prose(300, 1))]  # the last comes in parts
    write("whole.txt", "\n\n".join(paragraphs))
    write("wrapped.txt", "\n\n".join(map(textwrap.fill, paragraphs)))
    whole, filled = (
        train(*settings, f"data.train={name}.txt", "trainer.max_steps=2", f"run_dir={name}")
        for name in ("whole", "wrapped")
    )
    assert whole.metrics["validation"] == filled.metrics["validation"]


def test_prediction_answers_each_line_unless_told_to_join_them(trained, cli):
    filled = "\n\n".join(map(textwrap.fill, prose(5)))
    command = (
        "predict",
        trained("bert", "classification").run_dir,
        "--input",
        write("a.txt", filled),
    )
    assert len(cli(*command).lines) == len(list(filter(None, filled.splitlines())))
    assert len(cli(*command, "data.unwrap=true").lines) == 5


def test_fasttext(cli):
    lines = "__label__a Tea, no milk\n\n__label__b-c\t面条 很香\nat the end __label__a\n"
    assert read(write("menu.train", lines)) == [
        ("Tea, no milk", "a"),
        ("面条 很香", "b-c"),
        ("at the end", "a"),
    ]
    assert texts("menu.train") == ["Tea, no milk", "面条 很香", "at the end"]
    write("a.txt", "__label__b __label__a both\n")
    assert read("a.txt", "multi_label") == [("both", ["a", "b"])]
    assert cli(*CLASSIFY, "data.train=a.txt").refuses("line 1", "multi_label")
    write("a.txt", "__label__a one\nbare\n")
    assert cli(*CLASSIFY, "data.train=a.txt").refuses("line 2", "label is missing")


def test_a_folder_for_each_label(cli):
    for n in range(12):
        write(f"set/{'好坏'[n % 2]}/{n:02}.txt", f"\ufeffText, {n}.\r\n\r\nWith\ta tab.\r\n")
    write("set/urls.txt", "no label")
    output = cli(*CLASSIFY, "data.train=set")
    assert output.lines[0] == {"text": "Text, 1.\n\nWith\ta tab.", "label": "坏"}
    assert (len(output.lines), "passing over urls.txt" in output.err) == (12, True)
    assert cli(*CLASSIFY, "data.train=set", "data.test=set").refuses("data.test holds out")

    run = train(CLASSIFY[1], "data.train=set").run_dir
    assert cli("evaluate", run, "data.test=set").lines[0]["rows"] == 12
    expected = plait.load(run).predict([line["text"] for line in output.lines[:6]])
    assert cli("predict", run, "--input=set/坏").lines == expected

    write("set/坏/late/1.txt", "deeper")
    assert cli(*CLASSIFY, "data.train=set").refuses("1.txt", "坏 or late")


def test_a_file_that_moves_to_another_label_is_read_again(cli, tmp_path):
    for name in ("a/1", "a/2", "b/3"):
        write(f"set/{name}", f"text {name}")
    write("v.csv", "text,label\nx,a")
    assert "a (2)" in cli(*CLASSIFY, "data.train=set", "data.validation=v.csv").err
    (tmp_path / "set/a/2").rename("set/b/2")
    assert "b (2)" in cli(*CLASSIFY, "data.train=set", "data.validation=v.csv").err


@pytest.mark.parametrize("content", ["text,label\nsoup,{}\n", "soup\t{}\n", "__label__{} soup\n"])
def test_tables_in_folders_keep_their_own_labels(content, cli):
    for year, label in (("2020", "a"), ("2021", "b")):
        write(f"set/{year}/part.txt", content.format(label))
    assert [line["label"] for line in cli(*CLASSIFY, "data.train=set").lines] == ["a", "b"]


def test_a_title_and_a_tab_make_no_table(cli):
    for n in range(4):
        write(f"set/{'ab'[n % 2]}/{n}.txt", f"Title {n}\tThe body of story {n}\n")
    assert [line["label"] for line in cli(*CLASSIFY, "data.train=set").lines] == list("aabb")
