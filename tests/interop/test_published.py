"""Published checkpoints, beside transformers. These download: `make test-download`."""

from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

import plait
from helpers import train

pytestmark = pytest.mark.download


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("google/bert_uncased_L-2_H-128_A-2", "The capital of France is [MASK]."),
        ("google-bert/bert-base-uncased", "The capital of France is [MASK]."),
        ("google-bert/bert-base-cased", "The capital of France is [MASK]."),
        ("google-bert/bert-base-chinese", "中国的首都是[MASK]京。"),
        (
            "answerdotai/ModernBERT-base",
            "It rained for days. " * 50 + "The capital of France is [MASK].",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_masked_word_probabilities(name, text):
    (theirs,) = transformers.pipeline("fill-mask", name, device="cpu", top_k=3)([text, text])[:1]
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
