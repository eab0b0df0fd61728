"""What a saved model is shown, and what it carries into a new run."""

import json
from pathlib import Path

import datasets
import pandas
import pyarrow
import pytest
import torch
import transformers

import plait
from helpers import assert_same, process, sentences, train, write


def test_a_frozen_encoders_new_pooler_is_exported(trained, corpora, cli):
    start = "encoder=pretrained", f"encoder.path={trained('bert', 'mlm').run_dir}"
    run = train(
        *start, *corpora["classification"], "optim.freeze_encoder=true", "encoder.pooler=dense"
    )
    assert cli("export", run.run_dir, "out").status == 0
    inputs = transformers.AutoTokenizer.from_pretrained("out")("the cat", return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained("out")(**inputs).pooler_output
    torch.testing.assert_close(theirs, plait.load(run.run_dir).encode("the cat").pooled_output)


def test_a_regression_model_takes_the_scale_of_new_targets(trained):
    write("prices.tsv", "text\tscore\n" + "".join(f"cat {n}\t{9e5 + n}\n" for n in range(30)))
    start = "encoder=pretrained", f"encoder.path={trained('bert', 'regression').run_dir}"
    run = train(*start, "task=regression", "data.train=prices.tsv")
    assert plait.load(run.run_dir).predict("cat")[0]["value"] == pytest.approx(9e5, abs=100)
    assert run.metrics["validation"]["baseline_loss"] < 30**2


def test_a_published_regression_head_keeps_its_answers(trained, corpora, cli):
    source, pair = trained("bert", "regression").run_dir, [("the cat", "food")]
    assert cli("export", source, "out").status == 0
    run = train("encoder=pretrained", "encoder.path=out", *corpora["regression"], "optim.lr=1e-12")
    assert plait.load(run.run_dir).predict(pair)[0] == pytest.approx(
        plait.load(source).predict(pair)[0], rel=1e-5
    )


def test_labels_in_a_text_file_are_not_read_as_input(trained, cli):
    rows = [(" ".join(words), topic) for words, topic in sentences(30)]
    write("table.txt", "".join(f"{text}\t{topic}\n" for text, topic in rows))
    run = train("task=classification", "data.train=table.txt").run_dir
    assert cli("predict", run, "--input=table.txt").lines == plait.load(run).predict(
        [text for text, _ in rows]
    )
    for gap in "\t ":
        write("words.txt", "the O\ncat O\nis O\n\nsoup O\nhere O\n".replace(" ", gap))
        tagged = cli(
            "predict", trained("bert", "token_classification").run_dir, "--input=words.txt"
        )
        assert [len(line["tags"]) for line in tagged.lines] == [3, 2]


def test_a_skipped_blank_input_is_mentioned(trained, cli):
    write("gaps.txt", "cat\n\nsoup\n")
    output = cli("predict", trained("bert", "classification").run_dir, "--input=gaps.txt")
    assert (len(output.lines), "line 2 is blank" in output.err) == (2, True)


def test_runs_that_score_other_things_do_not_compare(trained):
    runs = [
        trained("bert", "mlm", *more)
        for more in ([], ["task.whole_word=true"], ["seed=1"], ["task.pack=true"])
    ]
    marks = [json.loads(Path(run.run_dir, "history.json").read_text())["yardstick"] for run in runs]
    assert marks[0] == marks[2] not in (marks[1], marks[3])


def test_a_name_that_cannot_be_fetched_is_refused_by_a_fresh_process():
    assert process("predict", "nobody/nothing", "a").refuses("could not be fetched")


def test_runs_on_other_label_columns_do_not_compare():
    write("a.csv", "text,a,b\n" + "".join(f"row {n},{n % 2},{n % 3}\n" for n in range(30)))
    settings = "task=classification", "data.train=a.csv", "trainer.max_steps=1"
    runs = [train(*settings, f"data.label={column}").run_dir for column in "ab"]
    one, other = (json.loads((run / "history.json").read_text())["yardstick"] for run in runs)
    assert one != other


@pytest.mark.parametrize(
    ("name", "content", "gap"),
    [
        ("a.csv", "id,Feedback\r\nA1,the cat\r\nA2,old soup\r\n", None),
        ("a.txt", "text\nthe cat\nold soup\n", None),
        ("a.txt", "1\tthe cat\n2\told soup\n", None),
        ("a.csv", "text\nthe cat\n\nold soup\n", 3),
        ("a.csv", "id,text\n1,the cat\n,\n2,old soup\n", 3),
    ],
)
def test_answers_stand_beside_their_rows(name, content, gap, trained, cli):
    run = trained("bert", "classification").run_dir
    output = cli("predict", run, "--input", write(name, content))
    assert output.lines == plait.load(run).predict(["the cat", "old soup"])
    assert output.err == (f"{name}, line {gap} is blank. Blank lines are skipped.\n" if gap else "")


def test_a_header_or_a_file_name_is_not_answered_as_a_text(trained, cli):
    run = trained("bert", "classification").run_dir
    write("a.csv", "Feedback\nthe cat\nold soup\n")
    assert cli("predict", run, "--input=a.csv").refuses("'Feedback'", "data.header")
    assert len(cli("predict", run, "--input=a.csv", "data.header=true").lines) == 2
    assert cli("predict", run, "a.csv").refuses("--input a.csv")
    assert process("predict", run, input="id,text\n1,the cat\n").refuses("header", "--input")


def test_text_that_the_tokenizer_does_not_know_is_pointed_out(trained, cli):
    run = trained("bert", "classification").run_dir
    write("a.csv", "text,label\n" + "".join(f"{chr(20_000 + n) * 9},{n % 2}\n" for n in range(30)))
    start = "encoder=pretrained", f"encoder.path={run}", "task=classification"
    assert cli("train", *start, "data.train=a.csv").refuses("[UNK]", "another language")
    assert "[UNK]" in cli("predict", run, "--input=a.csv").err


def test_a_mask_is_not_taken_for_unknown_text(trained, cli):
    output = cli("predict", trained("bert", "mlm").run_dir, "a [MASK]")
    assert (len(output.lines), output.err) == (1, "")


@pytest.mark.parametrize(
    "kind", [dict, pandas.DataFrame, pyarrow.table, datasets.Dataset.from_dict]
)
def test_a_tables_rows_are_answered_and_not_its_column_names(kind, trained):
    model, texts = plait.load(trained("bert", "classification").run_dir), ["cat", "soup", "old"]
    table = kind({"label": ["animal", "food", "food"], "text": texts})
    assert model.predict(table) == model.predict(texts)
    assert torch.equal(model.encode(table).pooled_output, model.encode(texts).pooled_output)
    assert len(model.predict(pandas.Series(["cat", "soup", "old"]))) == 3
    with pytest.raises(plait.PlaitError, match="no order"):
        model.predict({"cat", "soup"})
    with pytest.raises(plait.PlaitError, match=r"not a \w+Path"):
        model.predict(Path("a.csv"))


def test_a_setting_among_the_texts_works_or_is_refused(trained, cli):
    run, text = trained("bert", "classification").run_dir, "the old cat " * 9
    for use in ("predict", "encode"):
        cut = cli(use, run, text, "data.max_length=5").lines
        assert_same(cut, cli(use, run, "the old cat").lines, 1e-6)
        assert cut
    for setting in ("data.max_lenght=9", "max_length=9", "batch_size=2", "top-k=3", "data.text=a"):
        assert cli("predict", run, text, setting).refuses(setting, "put -- before it")
    assert cli("predict", run, text, "data.max_length=999").refuses("512 positions")
    literal = ["data.max_length=9", "-x", "--help"]
    assert cli("predict", run, "x=1", "--", *literal).lines == plait.load(run).predict(
        ["x=1", *literal]
    )


@pytest.mark.parametrize("task", ["classification", "regression", "token_classification", "mlm"])
def test_an_option_that_the_task_does_not_read_is_refused(task, trained, cli):
    run = trained("bert", task).run_dir
    for option in ("temperature", "max-new-tokens", "seed"):
        assert cli("predict", run, "a", "b", f"--{option}=1").refuses(option.replace("-", "_"))
    with pytest.raises(plait.PlaitError, match="top_p means nothing"):
        plait.load(run).predict("a", top_p=1)


@pytest.mark.parametrize("task", ["lm", "token_classification"])
def test_a_second_text_is_not_dropped(task, trained):
    with pytest.raises(plait.PlaitError, match="not a pair"):
        plait.load(trained("bert", task).run_dir).predict([("the", "cat")])
