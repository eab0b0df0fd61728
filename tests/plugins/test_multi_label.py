import json
import shutil

import pandas
import pytest
import torch
import transformers
from sklearn import metrics as reference

import plait
from helpers import assert_same, encoder_for, read, reading, task_for, tokenizer_for, train, write
from plait.data.corpus import load_corpus
from plait_plugins.tasks.multi_label import choose_thresholds

ROWS = [
    ("Paid twice", ["bill", "refund"]),
    ("Hello", []),
    ("被锁了", ["login"]),
    ("Bill", ["bill"]),
]
LEARN = "trainer.max_steps=100", "optim.lr=2e-2"


def joined(separator, quote=""):
    cells = [f"{text},{quote}{separator.join(labels[::-1])}{quote}\n" for text, labels in ROWS]
    return "text,labels\n" + "".join(cells)


def columns(yes, no):
    names = ["bill", "login", "refund"]
    flags = [",".join(yes if name in labels else no for name in names) for _, labels in ROWS]
    cells = [f"{n},{ROWS[n][0]},{each}\n" for n, each in enumerate(flags)]
    return f"id,text,{','.join(names)}\n" + "".join(cells)


FORMS = {
    "bars.csv": joined("|"),
    "spaced.csv": joined(" ; "),
    "commas.csv": joined(", ", '"'),
    "chinese.csv": joined("、"),
    "lists.jsonl": "".join(json.dumps({"text": a, "tags": b or None}) + "\n" for a, b in ROWS),
    "pandas.csv": pandas.DataFrame(ROWS, columns=["text", "labels"]).to_csv(),
    "numpy.csv": "text,labels\n" + "".join(f"{a},[{' '.join(map(repr, b))}]\n" for a, b in ROWS),
    "typed.tsv": "text\tlabels\n" + "".join(f"{a}\t[{', '.join(b)}]\n" for a, b in ROWS),
    "lines.csv": joined("\n", '"'),
    "sets.csv": pandas.DataFrame(
        [(a, set(b)) for a, b in ROWS], columns=["text", "labels"]
    ).to_csv(),
    "dicts.csv": pandas.DataFrame(
        [(a, {"spam": 0} | dict.fromkeys(b, 1)) for a, b in ROWS], columns=["text", "labels"]
    ).to_csv(),
    "letters.csv": columns("Y", "N"),
    "savetxt.csv": columns("1.000e+00", "0.000e+00"),
    "wide.csv": columns("１", "０"),
    "ones.csv": columns("1", "0"),
    "floats.csv": columns("1.0", "0.0"),
    "words.csv": columns("TRUE", "FALSE"),
    "crosses.csv": columns("x", ""),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(name):
    assert read(write(name, FORMS[name]), "multi_label") == ROWS


def test_lists_of_numbers_are_told_from_lists_of_flags():
    def labels(*lists):
        lines = [json.dumps({"text": "a", "labels": each}) + "\n" for each in lists]
        return [each for _, each in read(write("a.jsonl", "".join(lines)), "multi_label")]

    assert labels([0, 1, 1], [1, 0, 0]) == [["1", "2"], ["0"]]
    assert labels("[True, False]", "[False, True]") == [["0"], ["1"]]
    assert labels([0, 1], [1], [2, 0]) == [["0", "1"], ["1"], ["0", "2"]]


def test_a_comma_inside_a_label_survives_another_separator():
    write("a.csv", 'text,labels\na,"Arts, Crafts"\nb,"Arts, Crafts|Golf"\n')
    found = [labels for _, labels in read("a.csv", "multi_label")]
    assert found == [["Arts, Crafts"], ["Arts, Crafts", "Golf"]]


def test_columns_can_be_listed_and_a_slip_in_one_is_refused(cli):
    command = "data", "task=multi_label", "data.train=a.csv"
    write("a.csv", columns("1", "0"))
    output = cli(*command, "data.label=[refund,bill]")
    assert [line["label"] for line in output.lines] == [["bill", "refund"], [], [], ["bill"]]
    assert "2 rows with no label" in output.err.replace(", held-out ones included,", "")
    write("a.csv", columns("1", "0").replace("Hello,0", "Hello,2"))
    assert cli(*command).refuses("a.csv, line 3", "bill", "'2'")
    write("a.csv", columns("0.9", "0.1"))
    assert cli(*command).refuses("line 2", "'0.9'")
    write("a.csv", columns("1", "0").replace("bill", "label"))
    assert cli(*command).refuses("just 1 and 0", "data.label=[")


def test_labels_joined_by_something_else_are_refused_until_it_is_named(cli):
    write("a.csv", joined(" ") + "Money,refund\n")
    command = "data", "task=multi_label", "data.train=a.csv"
    assert cli(*command).refuses("line 2", "task.separator")
    assert cli(*command, "task.separator= ").lines[0]["label"] == ["bill", "refund"]
    write("a.csv", "text,labels\na,房间、服务\nb,房间，服务\nc,服务\nd,房间\n")
    assert cli(*command).refuses("task.separator")
    assert cli(*command, "task.separator=、，").lines[0]["label"] == ["房间", "服务"]


def test_columns_may_hold_the_names_and_a_flag_is_never_the_text():
    write("a.csv", "text,first,second\na,x1,x2\nb,x2,\n")
    found = read("a.csv", "multi_label", label=["first", "second"])
    assert found == [("a", ["x1", "x2"]), ("b", ["x2"])]
    write("a.csv", "comment_text,review,spam\nfine food,1,0\nbuy this,0,1\n")
    assert read("a.csv", "multi_label") == [("fine food", ["review"]), ("buy this", ["spam"])]


def test_a_row_for_each_text_and_label_is_refused():
    write("a.csv", "text,label\n" + "".join(f"text {n // 2},label{n % 3}\n" for n in range(40)))
    with pytest.raises(plait.PlaitError, match="Give each text one row"):
        train("task=multi_label", "data.train=a.csv")


@pytest.mark.parametrize("name", ["bars.csv", "commas.csv", "lists.jsonl", "pandas.csv"])
def test_classification_refuses_several_labels_and_names_the_task(name, cli):
    lines = FORMS[name].replace("login", "refund").splitlines(keepends=True)
    write(name, "".join(line for line in lines if "Hello" not in line))
    assert cli("data", "task=classification", f"data.train={name}").refuses("task=multi_label")


def test_classification_keeps_labels_that_only_look_joined(cli):
    write("a.tsv", "text\tlabel\na\tArts, Crafts\nb\tsport|golf\nc\tsport|tennis\nd\tsport\n")
    assert len(cli("data", "task=classification", "data.train=a.tsv").lines) == 4
    write("a.csv", "text,label\na,x|y\nb,x\nc,y\n")
    output = cli("data", "task=classification", "data.train=a.csv", "task.combinations=true")
    assert output.lines[0]["label"] == "x|y"


def test_the_hold_out_leaves_every_label_in_training():
    rows = [f"text {n},common|rare{n // 2}|rare{n // 3 + 100}\n" for n in range(60)]
    how = reading("multi_label", train=str(write("a.csv", "text,labels\n" + "".join(rows))))
    how.data.holdout = 0.4
    for seed in range(5):
        corpus = load_corpus(how.data, how, seed)
        seen = {label for row in corpus.splits["train"] for label in row.label}
        assert seen == set(corpus.labels["label"])


def noisy_scores(rows=400):
    generator = torch.Generator().manual_seed(0)
    targets = torch.rand(rows, 4, generator=generator) < torch.tensor([0.5, 0.2, 0.1, 0.01])
    logits = 2 * targets + torch.randn(rows, 4, generator=generator) - torch.tensor([1, 2, 3, 3])
    return logits.sigmoid(), targets


def test_the_metrics_match_scikit_learn_and_tuning_raises_them():
    scores, targets = noisy_scores()
    task = task_for("multi_label", tokenizer_for(["a"]), labels=tuple("abcd"))
    head, records = (
        task.build_head(encoder_for("bert")),
        {"logits": scores.logit(), "targets": targets},
    )
    plain = task.score(head, records, {})
    task.tune(head, records)
    tuned = task.score(head, records, {})
    guesses = (records["logits"] / head.temperature).sigmoid() >= head.thresholds
    for name, average in (("f1", "micro"), ("macro_f1", "macro")):
        assert tuned[name] == pytest.approx(reference.f1_score(targets, guesses, average=average))
        assert tuned[name] > plain[name] + 0.03


def test_a_few_rows_do_not_move_a_threshold():
    scores, targets = noisy_scores()
    chosen = choose_thresholds(scores, targets)
    scores[:, 3] = torch.where(targets[:, 3], 0.05, 0.0)  # a threshold of 0.04 would be perfect
    assert targets[:, 3].sum() < 10
    assert choose_thresholds(scores, targets)[3] > 0.1
    assert len(chosen.unique()) > 1
    assert choose_thresholds(scores[:5], targets[:5]).tolist() == [0.5] * 4


def test_thresholds_come_from_validation_alone_and_travel_with_the_model(corpora, cli):
    task, training = corpora["multi_label"][:2]
    shutil.copy(training.partition("=")[2], "copy.jsonl")
    run = train(task, training, "data.validation=copy.jsonl").run_dir
    thresholds = plait.load(run).model.head.thresholds.tolist()
    assert thresholds != [0.5] * 3
    (scores,) = cli("evaluate", run, corpora["multi_label"][2]).lines
    used = {label: each["threshold"] for label, each in scores["per_class"].items()}
    assert used == pytest.approx(dict(zip(["animal", "food", "old"], thresholds, strict=True)))

    assert cli("export", run, "out").status == 0
    assert_same(
        plait.load("out").predict("the old cat"), plait.load(run).predict("the old cat"), 1e-7
    )
    peer = transformers.AutoModelForSequenceClassification.from_pretrained("out")
    assert peer.config.problem_type == "multi_label_classification"
    peer.save_pretrained("out")  # which may have trained it further
    assert plait.load("out").model.head.thresholds.tolist() == [0.5] * 3


@pytest.mark.draws
def test_it_learns_and_predicts_labels_by_falling_score(trained, cli):
    run = trained("gru", "multi_label", *LEARN, "encoder.pooler=mean").run_dir
    (line,) = cli("predict", run, "the old cat is here").lines
    assert {each["label"] for each in line["labels"]} == {"animal", "old"}
    (line,) = cli("predict", run, "the soup is here", "--threshold=0").lines
    scores = [each["score"] for each in line["labels"]]
    assert (line["labels"][0]["label"], len(scores), scores) == ("food", 3, sorted(scores)[::-1])
    assert cli("predict", run, "a", "--threshold=2").refuses("threshold=2", "0 to 1")
    assert (run / "labels.png").stat().st_size


def test_a_model_is_scored_on_the_label_columns_that_it_trained_on(cli):
    rows = "".join(f"text {n},{n % 2},{n % 3 % 2},{n // 9 % 2}\n" for n in range(30))
    write("a.csv", "text,a,b,c\n" + rows)
    write("b.csv", "text,a,c\nsome,1,1\n")
    run = train("task=multi_label", "data.train=a.csv", "data.label=[a,b]").run_dir
    assert list(cli("evaluate", run, "data.test=a.csv").lines[0]["per_class"]) == ["a", "b"]
    assert cli("evaluate", run, "data.test=b.csv").refuses("column b, c")
    for files in (["data.train=a.csv", "data.test=b.csv"], ["data.train=[a.csv,b.csv]"]):
        assert cli("data", "task=multi_label", *files).refuses("b.csv", "column b.")
