"""Tokenizers as transformers has saved them over the years, beside its own ids."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers

import plait
from checkpoints import (
    CORPUS,
    SQUARE,
    assert_agrees,
    byte_pairs,
    edit_json,
    save_checkpoint,
    their_tokenizer,
    word_pieces,
)
from helpers import ROOT, task_for, train, write
from plait import PlaitError, Row
from plait.tokenization.loading import load_tokenizer

PAIR = "The cat ate crème brûlée [E1] 送餐", "Covid is old, covids 😀"


def assert_same_ids():
    ours, theirs = load_tokenizer(Path("hf")), transformers.AutoTokenizer.from_pretrained("hf")
    for texts in (PAIR, PAIR[:1]):
        (example,), expected = ours.encode_rows([Row.of(*texts)], 99), theirs(*texts)
        assert example["ids"] == expected["input_ids"]
        assert example["segments"] == expected.get("token_type_ids", [0] * len(example["ids"]))
    return ours


def save_vocabulary(**settings):
    write("hf/vocab.txt", "\n".join(word_pieces(SQUARE)) + "\n")
    write("hf/config.json", '{"model_type": "bert"}')
    write("hf/tokenizer_config.json", json.dumps({"do_lower_case": True} | settings))
    return len(word_pieces(SQUARE))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("bert", {"do_lower_case": False}),
        ("bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        ("bert", {"model_input_names": ["input_ids", "attention_mask"]}),
        ("bert", {"extra_special_tokens": ["[E1]"]}),
        ("mpnet", {"do_lower_case": False}),
        ("roberta", {"add_prefix_space": True}),
        ("xlm-roberta", {"add_prefix_space": False}),
    ],
    ids=str,
)
def test_settings_beside_a_tokenizer_json_apply(model_type, settings):
    their_tokenizer(model_type).save_pretrained("hf")
    before = assert_same_ids().encode_rows([Row.of(*PAIR)], 99)
    edit_json("hf/tokenizer_config.json", **settings)
    assert assert_same_ids().encode_rows([Row.of(*PAIR)], 99) != before


def test_a_class_in_config_json_applies():
    write("hf/vocab.txt", "\n".join(word_pieces(["<s>", "<pad>", "</s>", "<mask>", *SQUARE])))
    write("hf/config.json", '{"model_type": "bert", "tokenizer_class": "MPNetTokenizer"}')
    write("hf/tokenizer_config.json", '{"do_lower_case": true}')
    assert assert_same_ids().pair_marks == 4


def test_a_config_json_that_is_no_models_is_ignored():
    save_vocabulary()
    write("hf/config.json", "[1]")
    assert load_tokenizer(Path("hf/vocab.txt"), extend=True).pair_marks == 3


def test_a_generic_class_takes_its_file_as_it_is():
    their_tokenizer("xlm-roberta").save_pretrained("hf")
    write("hf/config.json", '{"model_type": "bert"}')
    changes = {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}
    edit_json("hf/tokenizer_config.json", **changes)
    assert assert_same_ids().pair_marks == 4


@pytest.mark.parametrize("layout", ["added_tokens.json", "added_tokens_decoder"])
def test_added_tokens_get_their_ids(layout):
    size = save_vocabulary(additional_special_tokens=["[E1]"])
    if layout == "added_tokens.json":
        write("hf/added_tokens.json", json.dumps({"[E1]": size + 1, "covid": size}))
    else:
        listed = {size: {"content": "covid"}, size + 1: {"content": "[E1]", "special": True}}
        edit_json("hf/tokenizer_config.json", added_tokens_decoder=listed)
    assert assert_same_ids().encode(["COVID [E1]"]) == [[size, size + 1]]


def test_added_tokens_of_another_vocabulary_are_refused():
    write("hf/added_tokens.json", json.dumps({"covid": save_vocabulary() + 7}))
    with pytest.raises(PlaitError, match=r"covid .* do not belong together"):
        load_tokenizer(Path("hf"))


def test_a_vocabulary_with_merges_is_rebuilt():
    vocabulary, merges = byte_pairs()
    write("hf/vocab.json", json.dumps(vocabulary))
    write("hf/merges.txt", "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))
    write("hf/config.json", '{"model_type": "roberta"}')
    assert_same_ids()


@pytest.mark.parametrize(
    ("model_type", "file"),
    [("deberta-v2", "spm.model"), ("xlm-roberta", "sentencepiece.bpe.model")],
)
def test_a_sentencepiece_file_is_converted(model_type, file):
    import sentencepiece

    layout = {}
    if model_type == "deberta-v2":
        layout = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]"}
        layout |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=(content := io.BytesIO()),
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        **layout,
    )
    write(f"hf/{file}", content.getvalue())
    write("hf/config.json", json.dumps({"model_type": model_type}))
    tokenizer = assert_same_ids()
    assert tokenizer.decode(tokenizer.encode(["the old cat"])[0]) == "the old cat"


def test_a_tokenizer_that_cuts_text_in_python_is_refused():
    save_vocabulary(tokenizer_class="BertJapaneseTokenizer", word_tokenizer_type="mecab")
    for extend in (False, True):
        with pytest.raises(PlaitError, match=r"BertJapaneseTokenizer.* cuts text in Python"):
            load_tokenizer(Path("hf"), extend)


def test_a_tokenizer_that_frames_in_another_shape_suits_new_weights_only():
    their_tokenizer("bert").save_pretrained("hf")
    edit_json("hf/tokenizer.json", post_processor=None)
    edit_json("hf/tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    with pytest.raises(PlaitError, match="one special token before"):
        load_tokenizer(Path("hf"))
    assert load_tokenizer(Path("hf"), extend=True).frame([9])["ids"] == [2, 9, 3]


@pytest.mark.parametrize("model_type", ["roberta", "xlm-roberta", "mpnet"])
def test_a_literal_special_token_is_ordinary_text(model_type):
    their_tokenizer(model_type).save_pretrained("hf")
    tokenizer = load_tokenizer(Path("hf"))
    (ids,) = tokenizer.encode(["<s>old</s> a<mask> <pad>"])
    assert not tokenizer.is_special[ids].any()


def test_next_sentence_pairs_take_the_tokenizers_framing():
    their_tokenizer("mpnet").save_pretrained("hf")
    tokenizer = load_tokenizer(Path("hf"))
    task = task_for(
        "mlm", tokenizer, 12, next_sentence=True, whole_word=True, mask_probability=1e-9
    )
    rows = [Row.of("the cat is . a dog is ."), Row.of("old rice . soup is here .")]
    shown = {
        " ".join(map(tokenizer.backend.id_to_token, drawn["ids"]))
        for seed in range(9)
        for drawn in [task.draw(next(task.prepare(rows)), np.random.default_rng(seed), True, 0)]
        if not drawn["segments"].any()
    }
    start = "<s> the cat is . </s> </s>"
    assert shown == {f"{start} a dog is . </s>", f"{start} soup is here . </s>"}


def test_a_runs_tokenizer_is_taken_with_its_own_special_tokens(corpora):
    save_checkpoint("mpnet")  # whose vocabulary has [CLS] too
    first = train("encoder=pretrained", "encoder.path=hf", *corpora["mlm"], "trainer.max_steps=1")
    second = train(f"tokenizer.path={first.run_dir}", *corpora["mlm"], "trainer.max_steps=1")
    ours, theirs = (plait.load(each).model.tokenizer for each in (second.run_dir, "hf"))
    assert (ours.special, ours.frame([9], [9])) == (theirs.special, theirs.frame([9], [9]))


def test_a_model_of_format_version_1_keeps_berts_framing_and_exports_it(cli):
    """Its tokenizer.json frames pairs as XLM-R does, and it was not trained so."""
    folder = ROOT / "tests/fixtures/version_1"
    shutil.copytree(folder / "bert_other_framing", "model")
    pairs = [("the cat", "soup is here")]
    expected = json.loads((folder / "expected.json").read_text())["bert_other_framing"]
    assert plait.load("model").predict(pairs) == [pytest.approx(expected, abs=1e-3)]
    tokenizer = plait.load("model").model.tokenizer
    assert tokenizer.start_id in tokenizer.encode(["a <s>"])[0]  # as its training read that
    cli("export", "model", "out")
    assert_agrees(plait.load("model").model, "out", "SequenceClassification", pairs)
    edit_json("model/model.json", format_version=2)
    assert plait.load("model").predict(pairs) != [pytest.approx(expected, abs=1e-2)]
