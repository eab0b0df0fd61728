"""Rows that are longer than the encoder's length."""

import csv
import random
import shutil
from pathlib import Path

import pytest
import torch

import plait
from helpers import FILLER, ROOT, encoder_for, tokenizer_for, train
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait_plugins.pipelines._documents import in_windows
from plait_plugins.tasks import _documents as documents

WORDS = [f"w{number}" for number in range(200)]
TOKENIZER = tokenizer_for(WORDS)
ENDINGS = ["the " * 60 + word for word in ("cat", "soup")]


def write_documents(name, count, filler):
    generator = random.Random(name)
    with Path(name).open("w") as file:
        for number in range(count):
            words = generator.choices(FILLER, k=generator.randint(filler, filler + 20))
            word, label = [("cat", "animal"), ("soup", "food")][number % 2]
            csv.writer(file).writerow([" ".join([*words, word]), label])


@pytest.mark.parametrize("lengths", [(15,), (200,), (3, 90), (90, 3), (40, 160), (7, 7)])
def test_windows_hold_every_token_and_none_is_too_long(lengths):
    texts = [" ".join(WORDS[: lengths[0]]), " ".join(WORDS[-lengths[-1] :])][: len(lengths)]
    windows = plait.windows_of(in_windows(TOKENIZER, plait.Row.of(*texts), 16))
    assert max(len(each["ids"]) for each in windows) <= 16
    for segment, ids in enumerate(TOKENIZER.encode(texts)):
        seen = [
            [n for n, own in zip(each["ids"], each["segments"], strict=True) if own == segment]
            for each in windows
        ]
        assert set(ids) <= {token for each in seen for token in each}
        assert len(ids) > 6 or all(set(ids) <= set(each) for each in seen)


def test_a_long_document_in_parts_has_the_plain_gradient(monkeypatch):
    encoder = encoder_for("bert", dropout=0.0).train()
    tokens = plait.Tokens.pad([[2, *range(5, 5 + n), 3] for n in (9, 9, 4, 7, 1)])
    found = []
    for most in (1000, 22):
        monkeypatch.setattr(documents, "MOST_TOKENS", most)
        vectors = documents.window_vectors(encoder, tokens, rows=2)
        found.append([vectors, *torch.autograd.grad(vectors.sum(), list(encoder.parameters()))])
    torch.testing.assert_close(*found)


def test_a_micro_batch_is_bounded_by_the_tokens_of_all_windows(trained):
    task = plait.load(trained("bert", "classification").run_dir).model.task
    rows = [plait.Row(task.fields, {"text": "the " * n, "label": "food"}) for n in (90, 8, 8, 8, 8)]
    selection = Selection(list(task.prepare(rows)), [(0,)] * 5)
    batches = Collator(task, True, micro_batch_tokens=30)(selection).batches
    assert [len(each.targets["labels"]) for each in batches] == [1, 3, 1]


def test_a_word_past_the_encoders_limit_decides_in_training_and_in_prediction(cli):
    write_documents("train.csv", 400, 32)
    write_documents("test.csv", 20, 32)
    files = "data.train=train.csv", "data.test=test.csv", "data.max_length=null", "tokenizer=word"
    sizes = "encoder.max_positions=32", "batch_size=32", "trainer.max_steps=150"
    run = train("task=classification", *files, *sizes)
    assert run.metrics["test"]["accuracy"] == 1
    assert "20 long rows read in windows" in (run.run_dir / "train.log").read_text()
    texts = ["the old small is here " * 9 + word for word in ("cat", "soup")]
    output = cli("predict", run.run_dir, *texts)
    assert ([each["label"] for each in output.lines], output.err) == (["animal", "food"], "")


@pytest.mark.parametrize(
    ("filler", "positions", "expected"),
    [(5, 512, 128), (200, 512, 223), (200, 160, 160), (200, 64, 64)],
)
def test_the_length_follows_the_data_up_to_the_models_limit(filler, positions, expected):
    write_documents("train.csv", 200, filler)
    settings = "data.max_length=null", f"encoder.max_positions={positions}", "tokenizer=word"
    run = train("task=classification", "data.train=train.csv", *settings, "trainer.max_steps=1")
    assert plait.load(run.run_dir).model.blueprint.max_length == expected


@pytest.mark.parametrize("task", ["classification", "multi_label"])
def test_a_model_that_cuts_says_so_once_and_can_read_windows(task, trained, cli):
    run = trained("bert", task, "data.windows=false").run_dir
    cut = cli("predict", run, *ENDINGS, "--batch-size=1")
    assert (cut.lines[0] == cut.lines[1], cut.err.count("longer than 24 tokens")) == (True, 1)
    whole = cli("predict", run, *ENDINGS, "data.windows=true")
    assert (whole.lines[0] == whole.lines[1], whole.err) == (False, "")
    assert cli("predict", run, "the cat").err == ""
    assert "longer than 24 tokens" in cli("encode", run, ENDINGS[0]).err


def test_an_export_keeps_its_windows_and_an_older_model_its_cut(trained, cli):
    run = trained("bert", "regression").run_dir
    cli("export", run, "out")
    pairs = [(each, "food") for each in ENDINGS]
    ours, exported = (
        [n["value"] for n in plait.load(each).predict(pairs)] for each in (run, "out")
    )
    assert (ours[0] != ours[1], exported) == (True, pytest.approx(ours, abs=1e-3))
    shutil.copytree(ROOT / "tests/fixtures/version_1/bert_classification", "old")
    output = cli("predict", "old", *(["the " * 600 + word for word in ("cat", "soup")]))
    assert (output.lines[0] == output.lines[1], "data.windows=true" in output.err) == (True, True)


def test_a_task_with_windows_of_its_own_refuses_the_key(corpora):
    with pytest.raises(plait.PlaitError, match="is for the tasks classification"):
        train(*corpora["token_classification"], "data.windows=true")
