"""Published checkpoints, beside transformers. These download: `make test-download`."""

import pytest
import torch
import transformers

import plait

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


def test_a_bare_encoder_encodes_and_does_not_predict():
    name, texts = (
        "sentence-transformers/all-MiniLM-L6-v2",
        ["Crème brûlée", "A longer, second text."],
    )
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    theirs, model = transformers.AutoModel.from_pretrained(name)(**inputs), plait.load(name, "cpu")
    torch.testing.assert_close(
        model.encode(texts).pooled_output, theirs.pooler_output, atol=1e-4, rtol=0
    )
    with pytest.raises(plait.PlaitError, match="no head"):
        model.predict(texts)
