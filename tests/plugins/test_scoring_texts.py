"""`plait score`, against one plain pass for each token."""

import pytest
import torch

import plait
from helpers import train, write
from plait import Direction, Tokens

TEXTS = ["the cat is here", "rice", "a very very small old dog"]


def log_shares(model, ids):
    return model(Tokens.pad([ids])).logits[0].log_softmax(1)


@pytest.mark.parametrize("encoder", ["bert", "lstm"])
def test_an_lms_is_exact_and_agrees_with_evaluate(encoder, trained, cli):
    run = trained(encoder, "lm", "task.pack=false")
    model, lines = plait.load(run.run_dir).model, cli("score", run.run_dir, *TEXTS).lines
    for text, line in zip(TEXTS, lines, strict=True):
        ids = model.tokenizer.frame(model.tokenizer.encode([text])[0])["ids"]
        expected = log_shares(model, ids[:-1])[range(len(ids) - 1), ids[1:]].sum().item()
        assert line == pytest.approx({"log_probability": expected, "tokens": len(ids) - 1}, 1e-5)
    scores = plait.evaluate(run, write("texts.txt", "\n".join(TEXTS)))
    total = sum(line["log_probability"] for line in lines)
    assert total == pytest.approx(-scores["loss"] * scores["tokens"], 1e-5)


@pytest.mark.parametrize("encoder", ["bert", "basic_rnn"])
def test_an_mlms_masks_each_token_in_turn(encoder, trained):
    loaded = plait.load(trained(encoder, "mlm").run_dir)
    model, tokenizer = loaded.model, loaded.model.tokenizer
    for text, line in zip(TEXTS, loaded.score(TEXTS), strict=True):
        ids, expected = tokenizer.frame(tokenizer.encode([text])[0])["ids"], 0
        for place in range(1, len(ids) - 1):
            masked = [*ids[:place], tokenizer.mask_id, *ids[place + 1 :]]
            expected += log_shares(model, masked)[place, ids[place]].item()
        assert line == pytest.approx({"log_probability": expected, "tokens": len(ids) - 2}, 1e-5)


@pytest.mark.parametrize(("task", "ends"), [("lm", 1), ("mlm", 0)])
def test_every_token_of_a_long_text_counts_once(task, ends, trained):
    loaded = plait.load(trained("bert", task).run_dir)
    (tokens,) = map(len, loaded.model.tokenizer.encode([text := " ".join(TEXTS * 9)]))
    with torch.no_grad():
        loaded.model.encoder.embedding.weight.zero_()  # which leaves the head's bias alone
        shares = loaded.model.head.bias.log_softmax(0)
    ids = [*loaded.model.tokenizer.encode([text])[0], *[loaded.model.tokenizer.end_id] * ends]
    expected = {"log_probability": shares[ids].sum().item(), "tokens": tokens + ends}
    assert loaded.score([text]) == [pytest.approx(expected, 1e-5)]


def test_a_column_of_a_file_is_scored_in_order(trained, cli):
    run = trained("bert", "mlm")
    write(
        "pairs.csv", "id,good,bad\n" + "".join(f"{n},{text},no\n" for n, text in enumerate(TEXTS))
    )
    lines = cli(
        "score", run.run_dir, "--input", "pairs.csv", "data.text=good", "--keep", "id"
    ).lines
    expected = plait.load(run.run_dir).score(TEXTS)
    assert lines == [{"id": str(n), **each} for n, each in enumerate(expected)]


@pytest.mark.parametrize("task", ["classification", "question_answering", "rtd"])
def test_other_models_are_refused(task, trained, cli):
    assert cli("score", trained("bert", task).run_dir, "a cat").refuses("task=lm or task=mlm")


@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_a_causal_model_goes_on_as_a_masked_one(encoder, trained, corpora):
    causal = trained(encoder, "lm").run_dir
    run = train("encoder=pretrained", f"encoder.path={causal}", *corpora["mlm"], "optim.lr=1e-9")
    before, after = (plait.load(each).model for each in (causal, run.run_dir))
    assert after.blueprint.direction is Direction.BIDIRECTIONAL
    torch.testing.assert_close(
        after.encoder.layers.state_dict(), before.encoder.layers.state_dict()
    )
    firsts = after.encoder(Tokens.pad([[5, 6], [5, 7]])).sequence_output[:, 0]
    assert not torch.allclose(*firsts)
