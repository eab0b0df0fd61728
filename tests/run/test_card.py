import hashlib
import os
import re
from pathlib import Path

import pytest

import plait
from helpers import sentences, train, write
from plait.run.card import exported_card


@pytest.mark.parametrize("form", ["transformers", "sentence_transformers", "onnx"])
def test_a_card_says_how_the_model_was_made_and_nothing_of_the_users(form, trained, cli):
    rows = [f"{' '.join(words)},secret {topic}\n" for words, topic in sentences(40)]
    write("secret/data.csv", "secret text,secret label\n" + "".join(rows))
    base = trained("bert", "mlm").run_dir
    settings = ["data.train=secret/data.csv", "data.text=secret text", "data.label=secret label"]
    settings += ["task.positive_label=secret food", "tokenizer.add=[secret]", "run_dir=secret/run"]
    start = "encoder=pretrained", f"encoder.path={base}", "task=classification", "optim.lr=0.002"
    run = train(*start, *settings, "trainer.max_steps=2")
    assert cli("export", run.run_dir, "out", f"--format={form}").status == 0
    card, copy = (Path(each, "README.md").read_text() for each in (run, "out"))
    assert copy.startswith(card) and "Exported for" in copy
    assert not re.search(rf"secret|animal|food|{re.escape(os.sep)}tmp|pytest", copy)
    scores = run.metrics["validation"]
    assert f"| accuracy | {scores['accuracy']:.4f} | {scores['linear_accuracy']:.4f} |" in card
    assert re.search(r"\| train \| 36 \| [\d,]+ \| `[0-9a-f]{24}` \|", card)
    assert hashlib.sha256((base / "model/model.safetensors").read_bytes()).hexdigest() in card
    assert {"optim.lr=0.002", "task=classification", "data.train=DATA_TRAIN"} <= set(card.split())


def test_a_model_with_no_run_gets_a_short_card(trained, cli):
    assert cli("export", trained("bert", "classification").run_dir, "first").status == 0
    assert cli("export", "first", "second", "--format=onnx").status == 0
    card = Path("second/README.md").read_text()
    assert "A bert model for classification" in card and "first" not in card


def test_the_users_own_notes_are_neither_replaced_nor_exported(corpora, cli):
    run = train("encoder=bert", *corpora["classification"], "trainer.max_steps=2")
    notes = run.run_dir / "README.md"
    notes.write_text("My secret notes")
    assert cli("train", f"resume={run.run_dir}", "trainer.max_steps=3").status == 0
    assert notes.read_text() == "My secret notes"
    assert cli("export", run.run_dir, "out").status == 0
    assert "secret" not in Path("out/README.md").read_text()


def test_the_card_of_a_published_model_has_the_revision_that_was_asked_for(trained):
    model = plait.load(trained("bert", "classification")).model
    assert "at revision `abc123`" in exported_card(model, "some/model", "abc123", "ONNX")
