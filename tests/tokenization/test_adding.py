from pathlib import Path

import pytest
import torch

import plait
from checkpoints import assert_agrees, save_checkpoint, their_tokenizer
from helpers import train
from plait.config.compose import Request, compose
from plait.tokenization.adding import add_tokens
from plait.tokenization.loading import load_tokenizer


@pytest.mark.parametrize(
    ("model_type", "spare_rows"), [("bert", 0), ("roberta", 5), ("deberta-v2", 1)]
)
def test_a_token_starts_from_its_old_pieces_and_is_exported(model_type, spare_rows, corpora, cli):
    save_checkpoint(model_type, spare_rows=spare_rows)
    settings = ["encoder=pretrained", "encoder.path=hf", *corpora["mlm"], "optim.lr=1e-12"]
    run = train(*settings, "trainer.max_steps=1", "tokenizer.add=[catdog,快送]")
    assert "not learned: 'catdog', '快送'" in (run.run_dir / "train.log").read_text()
    before, after = (plait.load(each).model for each in ("hf", run.run_dir))
    size, space = before.tokenizer.vocab_size, " " * before.tokenizer.joins_spaces
    for number, token in enumerate(["catdog", "快送"], size):
        (pieces,) = before.tokenizer.encode([space + token])
        assert len(pieces) > 1
        assert after.tokenizer.encode([f"the {token} is"])[0][1:-1] == [number]
        for old, new in [
            (before.encoder.embedding.weight, after.encoder.embedding.weight),
            (before.head.bias, after.head.bias),
        ]:
            torch.testing.assert_close(new[number], old[pieces].mean(0))
            torch.testing.assert_close(new[:size], old[:size])
    cli("export", run.run_dir, "out")
    assert_agrees(after, "out", "MaskedLM", ["a catdog, catdogs", "送catdog快", "很快送餐很快"])
    assert plait.train([f"resume={run.run_dir}", "trainer.max_steps=2"]).metrics["step"] == 2


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "deberta-v2"])
def test_a_token_splits_no_longer_word_but_stands_within_chinese(model_type):
    their_tokenizer(model_type).save_pretrained("hf")
    plain = load_tokenizer(Path("hf"))
    added = add_tokens(plain, ["lie", "cat", "餐很"])
    assert added.vocab_size == plain.vocab_size + 2  # cat is a piece already
    texts = ["unbelievably lies", "the cat", "cats"]
    assert added.encode(texts) == plain.encode(texts)
    ((ids, offsets),) = added.encode_with_offsets(["送lie快"])
    start, end = offsets[ids.index(plain.vocab_size)]
    assert ("送lie快"[start:end], offsets[-1][1]) == ("lie", 5)
    (ids,) = added.encode(["a lie is"])
    assert added.decode(ids) == "a lie is"
    assert added.decode([plain.vocab_size + 1]) == "餐很"
    assert {plain.vocab_size, plain.vocab_size + 1} < set(added.encode(["a lie, 送餐很快"])[0])


def test_an_uncased_model_has_one_token_for_every_case():
    their_tokenizer("bert").save_pretrained("hf")
    plain = load_tokenizer(Path("hf"))
    added = add_tokens(plain, ["mRNA", "MRNA"])
    assert added.vocab_size == plain.vocab_size + 1
    assert added.encode(["Mrna"]) == [[plain.vocab_size]]


def test_tokens_are_taken_as_typed():
    config = compose(Request(['tokenizer.add=[007, null,no,1e3,[E1],C++,新冠,"a,b",${x}]']))
    assert config.tokenizer.add == [
        "007",
        "null",
        "no",
        "1e3",
        "[E1]",
        "C++",
        "新冠",
        "a,b",
        "${x}",
    ]


def test_what_is_no_list_of_tokens_is_refused(corpora, cli):
    assert cli("train", "tokenizer.add=covid").refuses("tokenizer.add=[covid]")
    assert cli("train", *corpora["mlm"], "tokenizer.add=[a,,b]").refuses("keeps nothing")
