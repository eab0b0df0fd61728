from pathlib import Path

import datasets
import pytest

from helpers import SMALL, sentences, train, write


def texts(output):
    return [row["text"] for row in output.lines]


def test_folders_globs_and_lists(cli, monkeypatch, tmp_path):
    for name in ("b.txt", "a.txt", "deep/c.txt", ".hidden.txt", "README.md"):
        write(f"语料 [1]/{name}", name)
    assert texts(cli("data", "data.train=语料 [1]")) == ["a.txt", "b.txt", "deep/c.txt"]
    assert texts(cli("data", "data.train=语料*/?.txt")) == ["a.txt", "b.txt"]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert texts(cli("data", "data.train=[~/语料 [1]/b.txt,语料 [1]]")) == [
        "b.txt",
        "a.txt",
        "deep/c.txt",
    ]
    assert cli("data", "data.train=语料 [1]/aa.txt").refuses("aa.txt", "Did you mean a.txt")


def test_a_folder_of_all_splits_is_not_trained_on_whole(cli):
    write("set/train.txt", "a")
    write("set/test.txt", "b")
    assert cli("data", "data.train=set").refuses("test.txt", "data.test")


def test_the_summary_counts_labels_and_overlap_and_obeys_no_markup(cli):
    write("[red]a.csv", "text,label\nsame,[red]\nother,:smile:\nthird,:smile:\n")
    write("b.csv", "text,label\nsame,[red]\nnew,[red]\n")
    output = cli("data", "data.train=[red]a.csv", "data.validation=b.csv")
    assert output.lines[0] == {"text": "same", "label": "[red]"}
    for words in (
        "3 rows, [red]a.csv",
        ":smile: (2), [red] (1)",
        "is a header",
        "1 of these texts",
    ):
        assert words in output.err
    write("b.csv", "text,label\nsame,[red]\nnew,odd\n")
    assert cli("data", "task=classification", "data.train=[red]a.csv", "data.test=b.csv").refuses(
        "b.csv, line 3", "'odd'"
    )


def test_too_many_labels_are_refused(cli):
    write("a.csv", "text,label\n" + "".join(f"a,{number}\n" for number in range(50_001)))
    assert cli("data", "task=classification", "data.train=a.csv").refuses("50,000", "data.label")


def test_a_hub_folder_of_csv_files_keeps_its_text_and_takes_slices(cli):
    write("set/train.csv", "text,label\nnull,01\nNA,1\nc,01\nd,1\n")
    assert cli("data", "data.hub=set", "task=classification").lines[0] == {
        "text": "null",
        "label": "01",
    }
    assert texts(cli("data", "data.hub=set", "data.train=train[:50%]+train[-1:]")) == [
        "null",
        "NA",
        "d",
    ]
    assert cli("data", "data.hub=set", "data.train=trian").refuses("Did you mean train")
    assert cli("data", "data.hub=nobody/nothing").refuses("nobody/nothing")


def write_glue(subset, columns, names):
    """A folder laid out like GLUE's, whose test labels are -1."""
    label = datasets.ClassLabel(names=names) if names else datasets.Value("float32")
    features = datasets.Features(
        dict.fromkeys(columns, datasets.Value("string"))
        | {"label": label, "idx": datasets.Value("int32")}
    )
    splits = (
        ["train", "validation", "test"]
        if subset != "mnli"
        else ["train", "validation_matched", "test_matched"]
    )
    card = f"---\nconfigs:\n- config_name: {subset}\n  data_files:\n"
    for split in splits:
        rows = [
            dict.fromkeys(columns, " ".join(words))
            | {"label": -1 if "test" in split else n % len(names or "ab"), "idx": n}
            for n, (words, _) in enumerate(sentences(12))
        ]
        card += f"  - split: {split}\n    path: {subset}/{split}-*\n"
        datasets.Dataset.from_list(rows, features).to_parquet(
            f"glue/{subset}/{split}-00000-of-00001.parquet"
        )
    write("glue/README.md", card + "---\n")


GLUE = {
    "cola": (["sentence"], ["unacceptable", "acceptable"], "acceptable"),
    "sst2": (["sentence"], ["negative", "positive"], "positive"),
    "mrpc": (["sentence1", "sentence2"], ["not_equivalent", "equivalent"], "equivalent"),
    "qqp": (["question1", "question2"], ["not_duplicate", "duplicate"], "duplicate"),
    "qnli": (["question", "sentence"], ["entailment", "not_entailment"], "entailment"),
    "rte": (["sentence1", "sentence2"], ["entailment", "not_entailment"], "entailment"),
    "mnli": (["premise", "hypothesis"], ["entailment", "neutral", "contradiction"], None),
    "stsb": (["sentence1", "sentence2"], None, None),
}


@pytest.mark.parametrize("subset", GLUE)
def test_glue_recipes(subset, trained):
    columns, names, positive = GLUE[subset]
    write_glue(subset, columns, names)
    start = trained("bert", "mlm").run_dir
    run = train(
        f"experiment=glue_{subset}",
        "encoder=pretrained",
        f"encoder.path={start}",
        "data.hub=glue",
        "trainer.max_steps=2",
    )
    described = (run.run_dir / "model" / "model.json").read_text()
    assert all(f'"{name}"' in described for name in [*columns, *(names or [])])
    assert "test" not in run.metrics
    assert run.metrics["validation"]["rows"] == 12
    assert run.metrics["validation"].get("positive_label") == positive


@pytest.mark.parametrize("streaming", ["false", "true"])
def test_a_data_set_that_only_datasets_can_read(streaming, cli):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["x", "y"])
    )
    table = datasets.Dataset.from_dict({"text": ["null", "b"], "label": [1, 0]}, features)
    datasets.DatasetDict(train=table).save_to_disk("saved")
    write("arrow/train.arrow", next(iter(Path("saved/train").glob("*.arrow"))).read_bytes())
    for folder in ("saved", "arrow"):
        output = cli(
            "data", f"data.hub={folder}", "task=classification", f"data.streaming={streaming}"
        )
        assert output.lines == [{"text": "null", "label": "y"}, {"text": "b", "label": "x"}]


@pytest.mark.parametrize(
    "names",
    [
        ("ptb.train.txt", "ptb.valid.txt"),
        ("x_train.txt", "X_TEST.txt"),
        ("train/a.txt", "test/a.txt"),
        ("a.txt", "b.tar.zst"),
    ],
)
def test_a_folder_that_would_mix_or_lose_data_is_refused(names, cli):
    for name in names:
        write(f"corpus/{name}", "one\ntwo\n")
    assert cli("data", "data.train=corpus").refuses(names[1])


def test_files_passed_over_in_a_folder_are_named(cli):
    for name in ("training.txt", "contest.txt", "wiki.raw"):
        write(f"corpus/{name}", name)
    output = cli("data", "data.train=corpus")
    assert (len(output.lines), "passing over wiki.raw" in output.err) == (2, True)


def test_half_of_a_pair_is_not_dropped(cli):
    write("a.csv", "question,answer,label\nWho?,Nobody,yes\nWhen?,Never,no\n")
    assert cli("data", "task=classification", "data.train=a.csv").refuses("paired with answer")


def test_a_stream_scores_all_of_its_labelled_test_rows(monkeypatch):
    monkeypatch.setattr("plait.data.corpus.MOST_ROWS", 2)
    for name in ("train", "test"):
        write(
            f"set/{name}.csv", "text,label\n" + "".join(f"{name} {n},{n // 5}\n" for n in range(10))
        )
    run = train("task=classification", "data.hub=set", "data.streaming=true", "data.workers=1")
    assert run.metrics["test"]["rows"] == 10


def test_held_out_rows_are_not_left_in_training(cli):
    write("set/train.txt", "a\nb\nc\nd\n")
    sliced = "data.hub=set", "data.validation=train[:50%]"
    assert cli("data", *sliced).refuses("data.train=train[10%:]")
    assert texts(cli("data", *sliced, "data.train=train[50%:]")) == ["c", "d"]
    write("set/other.txt", "e\n")
    assert cli("data", "data.train=set/*.txt", "data.test=set/other.txt").refuses("other.txt")


@pytest.mark.parametrize("role", ["validation", "test"])
@pytest.mark.parametrize("name", ["a.txt", "./a.txt", "link.txt", "hard.txt"])
def test_one_file_is_not_both_trained_on_and_scored(name, role, cli):
    write("a.txt", "a\nb\nc\nd\n")
    Path("link.txt").symlink_to("a.txt")
    Path("hard.txt").hardlink_to("a.txt")
    assert cli("data", "data.train=a.txt", f"data.{role}={name}").refuses(f"data.{role} holds out")


def test_a_copy_of_the_training_file_is_no_test(cli):
    write("a.txt", "a\nb\nc\n")
    write("b.txt", "a\r\nb\r\nc")
    assert cli("data", "data.train=a.txt", "data.test=b.txt").refuses("b.txt has the very rows")


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("trained_on", "held", "apart"),
    [
        ("train", "train[:10%]", False),
        ("train[:50%]", "train", False),
        ("train[5%:]", "train[:10%]", False),
        ("train[1:]", "train[:10%]", False),
        ("train[:-1]", "train[18:]", False),
        ("train+other", "other", False),
        ("train[10%:]", "train[:10%]", True),
        ("train[2:]", "train[:10%]", True),
        ("train[:-2]", "train[-2:]", True),
        ("train[:5]+train[9:]", "train[5:9]", True),
        ("train[:50%]", "other[:50%]", True),
    ],
)
def test_slices_of_a_split_must_not_meet(trained_on, held, apart, saved, cli):
    lines = {name: [f"{name} {n}" for n in range(20)] for name in ("train", "other")}
    for name, text in lines.items():
        if not saved:
            write(f"set/data/{name}-00000-of-00001.txt", "\n".join(text))
    if saved:
        tables = {name: datasets.Dataset.from_dict({"text": lines[name]}) for name in lines}
        datasets.DatasetDict(tables).save_to_disk("set")
    output = cli("data", "data.hub=set", f"data.train={trained_on}", f"data.validation={held}")
    assert "0 of these texts" in output.err if apart else output.refuses("do not meet")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_row_deep_in_a_stream_is_named_without_a_traceback(workers, cli, monkeypatch):
    monkeypatch.setattr("plait.data.corpus.HEAD_ROWS", 20)
    write("a.csv", "text,label\n" + "".join(f"row {n},{n % 2}\n" for n in range(300)) + "last,\n")
    settings = "task=classification", "data.train=a.csv", "data.streaming=true"
    output = cli("train", *SMALL, *settings, "trainer.max_steps=50", f"data.workers={workers}")
    assert output.refuses("Training bert", "line 302", "label is missing")


@pytest.mark.parametrize("last", ["Total,,7", "合计,,=SUM(C2:C9)", ",TOTAL:,7"])
def test_a_row_of_totals_is_not_a_class(last, cli):
    table = "id,text,label\n" + "".join(f"{n},row {n},{n % 2}\n" for n in range(8))
    command = "data", "task=classification", "data.train=a.csv"
    write("a.csv", table + last)
    assert cli(*command).refuses("line 10", "totals")
    write("a.csv", table + "8,Total,1\n9,,0")
    assert (len(cli(*command).lines), "1 row with no text" in cli(*command).err) == (10, True)


def test_a_last_line_without_its_end_changes_nothing(cli):
    write("a.txt", "abc\nde\nfgh\n")
    clean = cli("data", "data.train=a.txt")
    write("a.txt", "abc\nde\nfgh")
    assert cli("data", "data.train=a.txt") == clean


def test_tabs_in_plain_text_are_shown_as_pretraining_reads_them(cli):
    write("a.txt", "Ann\tgood morning\nBob\tgood night\n")
    assert texts(cli("data", "data.train=a.txt")) == ["Ann\tgood morning", "Bob\tgood night"]


def test_a_hub_split_called_dev_is_the_validation_data(cli):
    tables = {
        name: datasets.Dataset.from_dict({"text": [f"{name} {n}" for n in range(size)]})
        for name, size in (("train", 30), ("dev", 7))
    }
    datasets.DatasetDict(tables).save_to_disk("set")
    assert "validation: 7 rows, set (dev)" in cli("data", "data.hub=set").err
    assert cli("data", "data.train=set").refuses("data.hub=set")
    summary = cli("data", "data.hub=set", "data.test=dev").err
    assert "train: 27 rows" in summary and "test: 7 rows, set (dev)" in summary


def test_evaluate_refuses_a_missing_file_before_it_opens_the_model(cli):
    assert cli("evaluate", "nobody/nothing", "data.test=absent.csv").refuses("matches no file")
