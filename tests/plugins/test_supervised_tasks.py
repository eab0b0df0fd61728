import shutil

import pytest
import torch
from scipy import stats
from sklearn import metrics as reference

import plait
from helpers import (
    Operations,
    encoder_for,
    row_for,
    sentences,
    task_for,
    tokenizer_for,
    train,
    write,
)
from plait.contract.task import main_metric
from plait_plugins.pipelines._tag_sequences import entities
from plait_plugins.tasks._calibration import softmax_records
from plait_plugins.tasks._labelling import class_metrics

TOKENIZER = tokenizer_for(["a b c"], "wordpiece")
LEARN = "trainer.max_steps=100", "optim.lr=4e-3"


def scored(task, **records):
    records = {name: torch.as_tensor(each) for name, each in records.items()}
    if labels := task.spec.labels:
        logits = torch.nn.functional.one_hot(records["guesses"], len(labels))
        records |= softmax_records(logits, records["guesses"])
    return task.score(task.build_head(encoder_for("bert")), plait.Records(records), {})


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (("0", "1"), 1),
        (("equivalent", "not_equivalent"), 0),
        (("好评", "差评"), 0),
        (("a", "b", "c", "d"), None),
    ],
)
def test_classification_metrics_match_scikit_learn(labels, positive):
    targets, guesses = torch.randint(
        min(3, len(labels)), (2, 50), generator=torch.Generator().manual_seed(0)
    )
    found = scored(
        task_for("classification", TOKENIZER, labels=labels), targets=targets, guesses=guesses
    )
    average = {"average": "macro"} if positive is None else {"pos_label": positive}
    assert found["f1"] == pytest.approx(reference.f1_score(targets, guesses, **average))
    assert found["mcc"] == pytest.approx(reference.matthews_corrcoef(targets, guesses), abs=1e-6)
    assert found["confusion"]["counts"] == reference.confusion_matrix(targets, guesses).tolist()
    assert found["per_class"][labels[1]]["precision"] == pytest.approx(
        reference.precision_score(targets, guesses, average=None)[1]
    )


def test_class_weights_give_torchs_weighted_mean():
    task = task_for("classification", TOKENIZER, labels=("x", "y"), class_weights="balanced")
    encoder = encoder_for("bert")
    head = task.build_head(encoder).eval()
    examples = list(
        task.prepare(
            [row_for(task, text="a", label="x")] * 3 + [row_for(task, text="b", label="y")]
        )
    )
    task.initialise(head, examples, True)
    batch = task.collate([task.draw(each, None, True, 0) for each in examples])
    loss = task.forward(encoder, head, batch).losses["label"] / batch.counts["label"]
    logits = head(encoder.pool(batch.tokens))
    torch.testing.assert_close(
        loss,
        torch.nn.functional.cross_entropy(
            logits, batch.targets["labels"], torch.tensor([1.0, 3.0])
        ),
    )


def test_correlations_match_scipy_and_are_undefined_for_a_constant():
    task, targets, guesses = task_for("regression", TOKENIZER), [1.0, 2, 2, 5, 3], [0.5, 3, 1, 4, 4]
    found = scored(task, targets=targets, guesses=guesses)
    assert found["pearson"] == pytest.approx(stats.pearsonr(targets, guesses)[0])
    assert found["spearman"] == pytest.approx(stats.spearmanr(targets, guesses)[0], abs=1e-5)
    assert scored(task, targets=targets, guesses=[1.0] * 5)["pearson"] is None


@pytest.mark.parametrize("unit", [1e-6, 100])
def test_regression_learns_targets_far_from_one(unit):
    rows = [f"{' '.join(words)},{unit * len(topic)}\n" for words, topic in sentences(100)]
    write("a.csv", "text,score\n" + "".join(rows))
    scores = train("task=regression", "data.train=a.csv", *LEARN).metrics["validation_last"]
    assert scores["baseline_loss"] == pytest.approx(unit**2, rel=0.1)
    assert scores["loss"] < scores["baseline_loss"] / 20


def test_every_label_of_a_large_corpus_is_counted(monkeypatch):
    monkeypatch.setattr("plait.data.examples.SAMPLE_TOKENS", 20)
    write("a.csv", "text,label\n" + "one,a\ntwo,b\n" * 50 + "three,c\n")
    shutil.copy("a.csv", "copy.csv")
    run = train("task=classification", "data.train=a.csv", "data.validation=copy.csv")
    assert plait.load(run.run_dir).model.head.prior.tolist() == [50, 50, 1]


def test_labels_map_through_the_saved_names_whatever_their_order(trained, cli):
    run = trained("bert", "classification", *LEARN)
    rows = [f"{topic};{' '.join(words)}" for words, topic in sentences(20, 7) if topic == "food"]
    write("food.csv", "\n".join(["label;text", *rows]))
    (found,) = cli("evaluate", run.run_dir, "data.test=food.csv").lines
    assert (
        found["accuracy"],
        found["baseline_accuracy"],
        found["per_class"]["food"]["support"],
    ) == (1, 0, 10)
    write("new.csv", "text,label\nthe cat,animal\na car,vehicle\n")
    assert cli("evaluate", run.run_dir, "data.test=new.csv").refuses("line 3", "vehicle")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-X I-X O B-X B-Y I-X", [("X", 0, 1), ("X", 3, 3), ("Y", 4, 4), ("X", 5, 5)]),
        ("I-X I-X B-X", [("X", 0, 1), ("X", 2, 2)]),
        ("S-a-b B-X M-X E-X E-X", [("a-b", 0, 0), ("X", 1, 3), ("X", 4, 4)]),
    ],
)
def test_entities(tags, expected):
    assert entities(tags.split()) == expected


def test_every_word_is_tagged_once_and_entities_cross_windows():
    task = task_for("token_classification", TOKENIZER, 6, ("B-X", "I-X", "O"))
    words, tags = (
        ["a", "\u200b", "abcabcabc", "b", "", "c", "a", "b"],
        ["O", "B-X", "I-X", "I-X", "O", "B-X", "I-X", "I-X"],
    )
    examples = list(task.prepare([row_for(task, text=words, label=tags)]))
    assert len(examples) > 2
    assert max(len(each["ids"]) for each in examples) <= 6
    batch = task.collate(examples[::-1])
    assert batch.counts == {"tag": 8}
    records = batch.targets["words"]
    guesses = torch.where(records[:, 1] == 7, 2, records[:, 2])  # the second entity ends too soon
    found = scored(task, words=records, guesses=guesses)
    assert (found["f1"], found["support"], found["accuracy"]) == (0.5, 2, 7 / 8)


def test_parts_of_speech_are_scored_by_accuracy():
    assert (
        main_metric(task_for("token_classification", TOKENIZER, labels=("NOUN", "VERB")))
        == "accuracy"
    )


def test_a_stray_tag_is_refused_and_one_outside_tag_may_have_any_name():
    assert main_metric(task_for("token_classification", TOKENIZER, labels=("0", "B-PER"))) == "f1"
    with pytest.raises(plait.PlaitError, match="0, O do not"):
        task_for("token_classification", TOKENIZER, labels=("0", "B-PER", "O"))


def test_predicted_entities_point_into_the_text(trained):
    model = plait.load(trained("bert", "token_classification", *LEARN).run_dir)
    text = "the  old " * 20 + "Soup is here"
    sure = pytest.approx(1, abs=0.4)
    assert model.predict([text, ""]) == [
        {"entities": [{"label": "food", "start": 180, "end": 184, "text": "Soup", "score": sure}]},
        {"entities": []},
    ]


def test_many_labels_are_scored_in_memory_that_grows_with_their_number():
    labels, targets = [str(n) for n in range(4000)], torch.arange(6000) % 4000
    guesses = torch.where(targets % 3 == 0, (targets + 1) % 4000, targets)
    with Operations() as operations:
        metrics = class_metrics(guesses, targets, labels)
    assert operations.largest < 100 * len(labels)
    assert metrics["mcc"] == pytest.approx(reference.matthews_corrcoef(targets, guesses))
    expected = reference.confusion_matrix(targets, guesses, labels=range(30))
    assert metrics["confusion"] == {"labels": labels[:30], "of": 4000, "counts": expected.tolist()}
