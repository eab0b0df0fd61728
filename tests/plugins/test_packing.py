"""A packed text is computed as it would be alone."""

import numpy as np
import pytest
import torch

import plait
from helpers import encoder_for, task_for, tokenizer_for
from plait import Direction, Row, Tokens
from plait.checks.encoder import gradients, random_rows
from plait.nn import packing
from plait_plugins.pipelines._segmenting import whole_sentences

WORDS = [f"w{number}" for number in range(30)]


@pytest.mark.parametrize("lengths", [(90, 7, 3, 60, 40), (90, 7, 3, 60, 38), (90, 7, 1, 30, 2)])
@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {}),
        ("bert", {"attention_dropout": 1e-9}),
        ("modernbert", {"local_window": 4}),
        ("modernbert", {"local_window": 80}),
        ("mpnet", {}),
    ],
)
def test_texts_side_by_side_equal_texts_in_rows(name, options, direction, lengths, monkeypatch):
    monkeypatch.setattr(packing, "LEAST_BLOCK", 8)
    encoder, found = encoder_for(name, direction, dropout=0.0, **options).train(), []
    tokens = Tokens.pad(random_rows(*lengths))
    for packs in ((), (3, 2)):
        output = encoder(tokens._replace(packs=packs)).sequence_output
        found.append([output, gradients(encoder, output.sin().mean())])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", ["lm", "mlm", "rtd"])
@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_a_runs_packed_texts_do_not_see_their_neighbours(encoder, name, trained):
    model = plait.load(trained(encoder, name, "task.pack=true").run_dir).model
    task, found = model.task, []
    for others in ([], ["the dog"], ["rice is here today", "old soup"]):
        (example,) = task.prepare(
            [Row.of(text) for text in ("a very small old cat is here", *others)]
        )
        tokens = task.collate([task.draw(example, np.random.default_rng(0), False, 1.0)]).tokens
        assert len(tokens.lengths) == 1 + len(others)
        length = tokens.lengths[0]
        tokens.ids[0, 1:length] = torch.arange(5, 4 + length)  # whatever was masked
        found.append(model.encoder(tokens).sequence_output[0, :length])
    torch.testing.assert_close(found[1:], found[:1] * 2)


def test_an_lm_scores_the_same_packed_or_not(trained, corpora):
    run, data = trained("bert", "lm"), corpora["lm"][1].replace("train=", "test=")
    packed, plain, across = (
        plait.evaluate(run, None, [data, "task=lm", option])["loss"]
        for option in ("task.pack=true", "task.pack=false", "task.attend_across=true")
    )
    assert packed == pytest.approx(plain, rel=1e-6)
    assert across != pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize("name", ["lm", "mlm"])
def test_rows_are_full_and_every_text_is_whole(name):
    tokenizer, generator = tokenizer_for(WORDS), np.random.default_rng(0)
    texts = [" ".join(WORDS[: generator.integers(1, 30)]) for _ in range(500)]
    task = task_for(name, tokenizer, 64, pack=True, attend_across=False)
    rows = list(task.prepare([Row.of(text) for text in texts]))
    assert max(len(each["ids"]) for each in rows) == 64
    assert np.mean([len(each["ids"]) for each in rows]) > 63
    parts = [part for row in rows for part in np.split(row["ids"], np.cumsum(row["lengths"])[:-1])]
    found = [tokenizer.decode(part[~tokenizer.is_special[part]].tolist()) for part in parts]
    assert sorted(found) == sorted(texts)


def test_sentences_are_not_cut_at_titles_or_inside_a_quotation():
    text = 'Mr. J. Smith left. "Go!" she said. So did I. it is 5 p.m. now . 好。再见'
    assert [each.strip() for each in whole_sentences(text)] == [
        *("Mr. J. Smith left.", '"Go!" she said.', "So did I.", "it is 5 p.m. now ."),
        *("好。", "再见"),
    ]
