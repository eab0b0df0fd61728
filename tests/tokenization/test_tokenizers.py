import pickle
from pathlib import Path

import pytest

from helpers import ROOT, tokenizer_for, write
from plait import PlaitError, Row
from plait.tokenization import learning
from plait.tokenization.loading import load_tokenizer

KINDS = ["wordpiece", "bpe", "word", "char"]
TEXTS = (ROOT / "framework/plait/sample/test.tsv").read_text().splitlines()[:300]


@pytest.mark.parametrize("kind", KINDS)
def test_training_is_repeatable(kind):
    assert len({tokenizer_for(TEXTS, kind, vocab_size=900).definition for _ in range(3)}) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_literal_special_token_is_ordinary_text_even_after_pickling(kind):
    text = "a [MASK] and a [SEP] or [PAD]"
    tokenizer = pickle.loads(pickle.dumps(tokenizer_for([text], kind)))
    assert not tokenizer.is_special[tokenizer.encode([text])[0]].any()
    assert tokenizer.mask_id in tokenizer.encode_prompt(text)


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "char"])
def test_every_chinese_character_is_covered_even_outside_the_sample(kind, monkeypatch):
    monkeypatch.setattr(learning, "SAMPLE_CHARACTERS", 100)
    texts = [
        "".join(chr(0x4E00 + start + n) for n in range(20)) + "。" for start in range(0, 3000, 20)
    ]
    tokenizer = tokenizer_for(texts, kind, vocab_size=500)
    assert [tokenizer.decode(ids) for ids in tokenizer.encode(texts)] == texts


def test_a_very_long_word_is_not_lost():
    tokenizer = tokenizer_for(["acgt" * 200], "wordpiece")
    assert tokenizer.unknown_id not in tokenizer.encode(["acgt" * 200])[0]


def test_pairs_are_framed_and_the_longer_is_cut_first():
    tokenizer = tokenizer_for(["a b"])
    (example,) = tokenizer.encode_rows([Row.of("a " * 9, "b b")], 9)
    assert tokenizer.decode(example["ids"]) == "[CLS] a a a a [SEP] b b [SEP]"
    assert (example["segments"], example["truncated"]) == ([0] * 6 + [1] * 3, True)


def test_a_saved_tokenizer_neither_pads_nor_truncates():
    backend = tokenizer_for(["a b"]).backend
    backend.enable_truncation(2)
    backend.enable_padding(length=9)
    backend.save("tokenizer.json")
    assert len(load_tokenizer(Path()).encode(["a b a b"])[0]) == 4


def test_a_bare_vocabulary_keeps_its_case_if_it_has_one():
    special = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
    assert load_tokenizer(write("vocab.txt", special + "paris\n")).encode(["Paris"]) == [[5]]
    assert load_tokenizer(write("vocab.txt", special + "paris\nParis\n")).encode(["Paris"]) == [[6]]
    with pytest.raises(PlaitError, match=r"lacks \[PAD\]"):
        load_tokenizer(write("vocab.txt", "paris\n"))
