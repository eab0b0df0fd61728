"""What a supervised run chooses with no settings, and what it keeps of a saved head."""

import json
from pathlib import Path

import pytest
import torch
import transformers

import plait
from checkpoints import FAST, assert_agrees, save_checkpoint
from helpers import QUICK, STEADY, assert_same_weights, sentences, train, write
from plait.config.compose import Request, compose
from plait.model.folder import save_model
from plait.run.planning import make_plan

PRETRAINED = "encoder=pretrained", "encoder.path=hf"
TEXTS = ["The cat", "soup is here today " * 4, "a"]


def plan_for(*overrides):
    return make_plan(compose(Request([*QUICK, "task=classification", *overrides])))


def write_labels(counts, name="rows.csv"):
    rows = [f"{label} {n},{label}" for label, count in counts.items() for n in range(count)]
    return f"data.train={write(name, chr(10).join(['text,label', *rows]))}"


def test_imbalanced_labels_are_not_chosen_by_accuracy():
    assert plan_for(write_labels({"yes": 50, "no": 30})).monitor == "accuracy"
    skewed = write_labels({"yes": 90, "no": 10})
    assert plan_for(skewed).monitor == "macro_f1"
    assert plan_for(skewed, "monitor=accuracy").monitor == "accuracy"


def test_many_labels_get_a_higher_rate_and_an_adversary():
    save_checkpoint("bert")
    two, few, many = (
        plan_for(*PRETRAINED, write_labels({f"l{n}": rows for n in range(labels)}))
        for labels, rows in ((2, 20), (64, 8), (64, 50))
    )
    assert few.config.optim.lr == many.config.optim.lr == pytest.approx(3 * two.config.optim.lr)
    assert [each.refits for each in (two, few, many)] == [True, True, False]
    assert [each.config.task["adversarial"] for each in (two, few, many)] == [0, 0.12, 0.12]
    assert [each.model.encoder.config.dropout for each in (two, many)] == [0.1, 0]
    for plain in ("task.adversarial=0", "optim.freeze_encoder=true"):
        plan = plan_for(*PRETRAINED, "data.train=rows.csv", plain)
        assert (plan.config.trainer.max_epochs, plan.model.encoder.config.dropout) == (4, 0.1)
    own = "task.adversarial=0", "encoder.dropout=0.3", "encoder.pooler=dense"
    chosen = plan_for(*PRETRAINED, "data.train=rows.csv", *own).model
    assert (chosen.task.config.adversarial, chosen.encoder.config.dropout) == (0, 0.3)
    assert chosen.encoder.config.pooler == "dense"


@pytest.mark.parametrize(
    "task", ["classification", "regression", "multi_label", "token_classification"]
)
def test_a_new_head_is_solved_before_the_first_step(task, corpora):
    save_checkpoint("bert")
    _, rows = corpora[task][1].split("=")
    copy = write(f"copy{Path(rows).suffix}", Path(rows).read_bytes())
    still = "optim.lr=1e-12", "trainer.max_steps=9", f"data.validation={copy}"
    scores = train(*PRETRAINED, *corpora[task], *still).metrics["validation"]
    assert scores["loss"] < 0.9 * scores["baseline_loss"]


def test_a_solved_head_and_an_adversary_train_alike_on_two_devices(corpora):
    save_checkpoint("bert")
    common = *PRETRAINED, *corpora["classification"], "encoder.dropout=0", "task.adversarial=0.1"
    common += ("optim=sgd", "data.max_length=12")
    one, two = train(*common), train(*common, "trainer.devices=2", "micro_batch_tokens=40")
    assert_same_weights(one.run_dir, two.run_dir, 1e-4)


def test_going_on_with_more_labels_keeps_those_that_are_known(trained):
    source = trained(
        "bert", "classification", "trainer.max_steps=200", "optim.lr=1e-3", STEADY
    ).run_dir
    rows = [f"{' '.join(words)},{topic}" for words, topic in sentences(60, 5)]
    rows += [f"{'today ' * n}unbelievably,adverb" for n in range(20)]  # it sorts first
    data = f"data.train={write('more.csv', chr(10).join(['text,label', *rows]))}"
    model, before = (
        plan_for("encoder=pretrained", f"encoder.path={source}", data).model,
        plait.load(source).model,
    )
    tokens = before.tokenize(["the cat is here", "soup today", "today unbelievably"])
    found, saved = (each.eval()(tokens).logits for each in (model, before))
    assert model.labels == ("adverb", "animal", "food")
    torch.testing.assert_close(found[:, 1:], saved)
    assert found.argmax(1).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("model_type", "labels", "pooler"),
    [
        *((each, 3, "null") for each in FAST),
        ("distilbert", 20, "null"),
        ("electra", 20, "null"),
        ("bert", 3, "cls"),
    ],
)
def test_a_default_classifier_is_exported_and_comes_back_as_it_was(model_type, labels, pooler, cli):
    save_checkpoint(model_type)
    data = write_labels({f"l{n}": 10 for n in range(labels)})
    run = train(*PRETRAINED, "task=classification", data, f"encoder.pooler={pooler}").run_dir
    model = plait.load(run).model
    model.head.input_mean.normal_(), model.head.temperature.fill_(0.5)  # as if it had learned
    save_model(model, run / "model", 0)
    assert cli("export", run, "out").status == 0
    assert_agrees(model, "out", "SequenceClassification", TEXTS)

    tokens, back = model.tokenize(TEXTS), plait.load("out").model
    torch.testing.assert_close(back(tokens)[:3], model(tokens)[:3], atol=1e-4, rtol=0)
    half = transformers.AutoModelForSequenceClassification.from_pretrained("out", dtype="float16")
    logits = half(tokens.ids, tokens.mask).logits.float()
    torch.testing.assert_close(logits, model(tokens).logits, atol=0.15, rtol=0.02)


def test_a_regressor_of_large_numbers_is_exported(cli):
    rows = [f"{' '.join(words)},{200_000 * len(topic)}" for words, topic in sentences(40)]
    data = f"data.train={write('prices.csv', chr(10).join(['text,score', *rows]))}"
    model = plait.load(train("task=regression", data, "run_dir=run").run_dir).model
    cli("export", "run", "out")
    tokens = model.tokenize(TEXTS)
    peer = transformers.AutoModelForSequenceClassification.from_pretrained("out")
    found = peer(tokens.ids, tokens.mask).logits[:, 0]
    torch.testing.assert_close(found, model(tokens).logits, atol=0, rtol=1e-5)


def test_a_run_of_format_version_1_keeps_the_rules_that_it_began_with(corpora, monkeypatch):
    save_checkpoint("bert")
    monkeypatch.setenv("PLAIT_DATA_VERSION", "1")
    run = train(*PRETRAINED, *corpora["classification"][:2], "trainer.max_epochs=1")
    saved = json.loads((run.run_dir / "model/model.json").read_text())
    assert (saved["encoder"]["pooler"], saved["windows"]) == ("dense", False)
    assert (saved["task"]["label_smoothing"], "refit" in run.metrics) == (None, False)
    assert not plait.load(run.run_dir).model.head.input_mean.any()
