"""Small models that other libraries saved, beside those libraries' own answers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import plait
from helpers import tokenizer_for, write

TEXTS = ["The cat", "soup is here today " * 9, "a"]
PAIR = "the cat", "soup is here today"
STOCK = "sentence_transformers.models."


def save(kind=transformers.BertModel, **settings):
    torch.manual_seed(0)
    tokenizer = tokenizer_for([*TEXTS, *PAIR, "query:"])
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=tokenizer.vocab_size, **sizes, initializer_range=0.5, **settings
    )
    model = kind(config).eval()
    model.save_pretrained("model")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend,
        pad_token="[PAD]",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    ).save_pretrained("model")
    return model


def save_embedder(pooling, modules=("Normalize",), first=(), overall=()):
    save()
    kinds = [
        STOCK + name if "." not in name else name for name in ("Transformer", "Pooling", *modules)
    ]
    files = {
        "modules.json": [
            {"name": str(n), "path": f"{n}_{kind.removeprefix(STOCK)}" if n else "", "type": kind}
            for n, kind in enumerate(kinds)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 16, **pooling},
        "sentence_bert_config.json": {"max_seq_length": 12, **dict(first)},
        "config_sentence_transformers.json": dict(overall),
    }
    for name, content in files.items():
        write(f"model/{name}", json.dumps(content))


PROMPT = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
RECIPES = {
    "mean": {"pooling": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}},
    "cls, any length": {"pooling": {"pooling_mode_cls_token": True}, "modules": []},
    "two": {"pooling": {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}},
    "the rest": {
        "pooling": {"pooling_mode": ["lasttoken", "weightedmean", "mean_sqrt_len_tokens"]}
    },
    "lowercase": {"pooling": {"pooling_mode": "mean"}, "first": {"do_lower_case": True}},
    "prompt, cut": {"pooling": {"pooling_mode": "max"}, "overall": PROMPT | {"truncate_dim": 5}},
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_encode_gives_the_vector_that_sentence_transformers_does(recipe, cli):
    from sentence_transformers import SentenceTransformer  # slow to import

    save_embedder(**RECIPES[recipe])
    peer = SentenceTransformer("model", device="cpu")
    expected = peer.encode(TEXTS, convert_to_tensor=True)
    printed = torch.tensor([line["pooled_output"] for line in cli("encode", "model", *TEXTS).lines])
    torch.testing.assert_close(printed, expected, atol=1e-5, rtol=0)
    peer.save("again")  # in today's layout
    again = SentenceTransformer("again", device="cpu").encode(TEXTS, convert_to_tensor=True)
    ours = plait.load("again", "cpu")
    torch.testing.assert_close(ours.encode(TEXTS).pooled_output, again, atol=1e-5, rtol=0)
    assert ours.encode([]).pooled_output.shape == (0, expected.shape[1])


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ({"pooling": {}, "modules": ["Dense", "Normalize"]}, "Dense"),
        ({"pooling": {}, "modules": ["mine.Normalize"]}, "mine.Normalize"),
        ({"pooling": {"pooling_mode": "median"}}, "median"),
        ({"pooling": {}, "first": {"transformer_task": "fill-mask"}}, "fill-mask"),
        ({"pooling": {"include_prompt": False}, "overall": PROMPT}, "prompt"),
    ],
)
def test_a_recipe_that_cannot_be_reproduced_is_refused(recipe, words, cli):
    save_embedder(**recipe)
    assert cli("encode", "model", "a").refuses(words, "cannot reproduce")
    assert len(cli("encode", "model", "a", "--pooler=mean").lines) == 1


def score_of_pair(**settings):
    peer = save(transformers.BertForSequenceClassification, num_labels=1, **settings)
    inputs = transformers.AutoTokenizer.from_pretrained("model")(*PAIR, return_tensors="pt")
    return [{"value": pytest.approx(peer(**inputs).logits.item(), abs=1e-4)}]


@pytest.mark.parametrize("mark", ["sbert_ce_default_activation_function", "a file"])
def test_a_cross_encoder_takes_pairs(mark, cli):
    expected = score_of_pair(**({} if mark == "a file" else {mark: "torch.nn.Identity"}))
    if mark == "a file":
        write("model/config_sentence_transformers.json", '{"model_type": "CrossEncoder"}')
    assert cli("predict", "model", *PAIR).lines == expected
    assert cli("predict", "model", "--input", write("a.txt", "\t".join(PAIR))).lines == expected
    for texts in (["a"], ["a", "b\tc", "d", "e\tf"]):
        assert cli("predict", "model", *texts).refuses("takes pairs")
    by_place = (
        "--input",
        write("a.csv", "asked,found\n" + f"{','.join(PAIR)}\n" * 2),
        "data.text=0",
    )
    assert cli("predict", "model", *by_place, "data.text_pair=1").refuses("'asked'", "data.header")
    assert plait.load("model").predict(np.array([PAIR])) == expected
    with pytest.raises(plait.PlaitError, match="takes pairs"):
        plait.load("model").predict(list(PAIR))


def test_a_model_that_does_not_say_takes_no_pair_for_two_texts_or_for_one(cli):
    expected, line = score_of_pair(), "\t".join(PAIR)
    for given in (PAIR, [line], ["--input", write("a.txt", line)]):
        assert cli("predict", "model", *given).refuses("--pairs or --no-pairs")
        assert cli("predict", "model", *given, "--pairs").lines == expected
    assert len(cli("predict", "model", *PAIR, "--no-pairs").lines) == 2
    assert len(cli("predict", "model", "a").lines) == len(cli("encode", "model", *PAIR).lines) - 1

    for header in ("", "text\tpassage\n"):  # the short first column could pass for a label
        write("a.tsv", header + f"{line}\n" * 4)
        assert cli("predict", "model", "--input=a.tsv").refuses("data.text_pair")
        named = "data.text=0", "data.text_pair=1"
        assert cli("predict", "model", "--input=a.tsv", *named).lines == expected * 4
    write("a.csv", "id,text,label\n1,the cat,animal\n")
    assert len(cli("predict", "model", "--input=a.csv").lines) == 1

    model = plait.load("model")
    assert model.predict([PAIR]) == expected
    for unclear in (PAIR, line):
        with pytest.raises(plait.PlaitError, match="could be"):
            model.predict(unclear)


@pytest.mark.parametrize(("task", "answers"), [("regression", 1), ("classification", 2)])
def test_an_exported_model_says_what_it_takes_until_it_is_saved_again(task, answers, trained, cli):
    cli("export", trained("bert", task).run_dir, "out")
    assert len(cli("predict", "out", *PAIR).lines) == answers
    transformers.AutoConfig.from_pretrained("out").save_pretrained(Path("out"))
    assert cli("predict", "out", *PAIR).refuses("--pairs")
