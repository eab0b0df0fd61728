"""Published checkpoints, beside transformers. These download: `make test-download`."""

from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

import plait
from checkpoints import HEADS, assert_agrees
from helpers import train

pytestmark = pytest.mark.download
TEXTS = [
    "Crème brûlée at the naïve cafe\u0301, ﬁne １２",
    "I ❤️ it 😀👍🏽 ",
    "送餐很快，味道不错。",
    "  two  spaces,\ta tab\nand ``quotes''",
    "It rained for days. " * 150,
]
PAIRS = [*zip(TEXTS[:4], TEXTS[:0:-1], strict=True), (TEXTS[4] + "Then", TEXTS[4])]


@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-chinese",
        "answerdotai/ModernBERT-base",
        "distilbert/distilbert-base-uncased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "distilbert/distilbert-base-cased-distilled-squad",
        "distilbert/distilroberta-base",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "albert/albert-base-v2",
        "dslim/bert-base-NER",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_ids_states_and_logits_are_those_of_transformers(name):
    model = plait.load(name, "cpu").model
    task = model.task.name if model.blueprint.task else "mlm"
    if model.blueprint.max_length > 512:
        model = plait.load(name, "cpu", max_length=512).model
    for rows in (TEXTS, PAIRS):
        assert_agrees(model, name, "", rows)
    # A vocabulary's logits are large, and its probabilities are compared below.
    if task not in ("mlm", "embedding"):
        assert_agrees(model, name, HEADS.get(task, "SequenceClassification"), PAIRS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("google/bert_uncased_L-2_H-128_A-2", "The capital of France is [MASK]."),
        ("google-bert/bert-base-uncased", "The capital of France is [MASK]."),
        ("google-bert/bert-base-cased", "The capital of France is [MASK]."),
        ("google-bert/bert-base-chinese", "中国的首都是[MASK]京。"),
        ("distilbert/distilbert-base-uncased", "The capital of France is [MASK]."),
        ("distilbert/distilroberta-base", "The capital of France is <mask>."),
        ("FacebookAI/roberta-base", "The capital of France is <mask>."),
        ("FacebookAI/xlm-roberta-base", "中国的首都是<mask>。"),
        ("albert/albert-base-v2", "The capital of France is [MASK]."),
        (
            "answerdotai/ModernBERT-base",
            "It rained for days. " * 50 + "The capital of France is [MASK].",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_masked_word_probabilities(name, text):
    pipeline = transformers.pipeline("fill-mask", name, device="cpu", top_k=3)
    if "albert" in name:  # its file has zeros under the tied name, and transformers takes those
        pipeline.model.predictions.decoder.bias = pipeline.model.predictions.bias
    theirs = pipeline([text, text])[0]
    (ours,) = plait.load(name, "cpu").predict(text, top_k=3)[0]["masks"]
    assert [each["token"] for each in ours] == [each["token_str"].strip() for each in theirs]
    assert [each["score"] for each in ours] == pytest.approx(
        [each["score"] for each in theirs], abs=1e-4
    )


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_an_embedding_model_gives_its_published_vectors_and_does_not_predict(name):
    from sentence_transformers import SentenceTransformer  # slow to import

    texts = ["Crème brûlée", "送餐很快", "It rained for days. " * 70 + "Then the sun came out."]
    theirs = SentenceTransformer(name, device="cpu").encode(texts, convert_to_tensor=True)
    model = plait.load(name, "cpu")
    torch.testing.assert_close(model.encode(texts).pooled_output, theirs, atol=1e-4, rtol=0)
    with pytest.raises(plait.PlaitError, match="no head"):
        model.predict(texts)


def test_a_cross_encoder_scores_a_pair(cli):
    from sentence_transformers import CrossEncoder

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pair = "how long do I boil pasta", "Boil the pasta for nine minutes."
    (theirs,) = CrossEncoder(name, device="cpu").predict([pair])
    assert cli("predict", name, *pair).lines == [{"value": pytest.approx(theirs, abs=1e-4)}]
    assert theirs == pytest.approx(8.88, abs=0.005)


def test_a_run_keeps_the_commit_that_it_started_from(corpora):
    name = "google/bert_uncased_L-2_H-128_A-2"
    commit = Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
    run = train("encoder=pretrained", f"encoder.path={name}", *corpora["classification"])
    assert f"revision: {commit}" in (run.run_dir / "config.yaml").read_text()
    assert f"`{name}`, at revision `{commit}`" in (run.run_dir / "README.md").read_text()
    assert plait.load(name, revision=commit).predict("a [MASK]")


def test_a_published_tagger_finds_what_its_pipeline_finds():
    name = "dslim/bert-base-NER"
    model = plait.load(name, "cpu")
    theirs = transformers.pipeline("ner", name, aggregation_strategy="first", device="cpu")
    for text in ["I love @London and #Paris", "Angela Merkel's plane left New York-bound Oslo."]:
        expected = [
            {"label": each["entity_group"], "start": each["start"], "end": each["end"]}
            | {"text": text[each["start"] : each["end"]]}
            | {"score": pytest.approx(float(each["score"]), abs=1e-4)}
            for each in theirs(text)
        ]
        assert expected and model.predict([text])[0]["entities"] == expected
    sentence = "Angela Merkel met the World Health Organization in New York and in Buenos Aires. "
    found = [each["text"] for each in model.predict([sentence * 40])[0]["entities"]]
    assert found == ["Angela Merkel", "World Health Organization", "New York", "Buenos Aires"] * 40


def test_a_model_with_xlm_rs_tokenizer_agrees_with_its_export_on_pairs(corpora, cli):
    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    settings = "encoder=pretrained", f"encoder.path={name}", *corpora["regression"]
    run = train(*settings, "trainer.max_steps=1", "optim.freeze_encoder=true")
    cli("export", run.run_dir, "out")
    assert_agrees(plait.load(run.run_dir, "cpu").model, "out", "SequenceClassification", PAIRS)


@pytest.mark.parametrize(
    ("name", "words"),
    [("openai-community/gpt2", "decoder-only"), ("google-t5/t5-small", "encoder-decoder")],
)
def test_what_is_no_encoder_is_refused(name, words, cli):
    assert cli("predict", name, "a").refuses(words)
