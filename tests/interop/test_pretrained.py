import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

import plait
from helpers import ROOT, last_weights, tokenizer_for, train, write

TEXTS = ["the cat is [MASK] today", "Soup 汤!"]
AUTO = {
    "mlm": "MaskedLM",
    "classification": "SequenceClassification",
    "regression": "SequenceClassification",
    "token_classification": "TokenClassification",
    "lm": "CausalLM",
    "multi_label": "SequenceClassification",
    "question_answering": "QuestionAnswering",
}


def fine_tune(source, *overrides):
    return train("encoder=pretrained", f"encoder.path={source}", *overrides)


def saved(run):
    return safetensors.torch.load_file(run.run_dir / "model/model.safetensors")


@pytest.mark.parametrize(
    ("encoder", "task"),
    [
        (encoder, task)
        for encoder in ("bert", "modernbert")
        for task in AUTO
        if (encoder, task) != ("modernbert", "lm")
    ],
)
def test_an_exported_model_gives_the_same_logits_and_comes_back(encoder, task, trained, cli):
    run = trained(encoder, task)
    assert cli("export", run.run_dir, "out").status == 0
    peer, report = getattr(transformers, f"AutoModelFor{AUTO[task]}").from_pretrained(
        "out", output_loading_info=True
    )
    assert not any(report.values())
    inputs = transformers.AutoTokenizer.from_pretrained("out")(
        TEXTS, TEXTS[::-1], return_tensors="pt", padding=True
    )
    for source in (run.run_dir, "out"):
        model = plait.load(source, "cpu").model
        tokenizer = model.task.tokenizer
        tokens = model.task.pad(
            [tokenizer.frame(*map(tokenizer.encode_prompt, pair)) for pair in (TEXTS, TEXTS[::-1])]
        )
        assert torch.equal(tokens.ids, inputs["input_ids"])
        ours, output = model(tokens).logits, peer(**inputs)
        if task == "question_answering":
            theirs = torch.stack([output.start_logits, output.end_logits], 2)
        else:
            theirs = output.logits
        torch.testing.assert_close(ours.view(theirs.shape), theirs, atol=1e-4, rtol=0)
        assert model.labels in ((), tuple(peer.config.id2label.values()))
        assert model.task.name == task
    assert cli("export", run.run_dir, "out").refuses("already exists")


def test_what_transformers_lacks_is_not_exported(trained, cli):
    assert cli("export", trained("basic_rnn", "lm").run_dir, "out").refuses("basic_rnn")
    assert cli(
        "export", trained("bert", "classification", "encoder.pooler=mean").run_dir, "out"
    ).refuses("pooler=mean")
    assert not Path("out").exists()


def test_fine_tuning_starts_from_the_saved_encoder_and_says_what_is_new(trained, corpora):
    source = trained("bert", "mlm")
    run = fine_tune(
        source.run_dir, *corpora["classification"], "optim.freeze_encoder=true", "encoder.dropout=0"
    )
    before, after = saved(source), saved(run)
    assert all(
        torch.equal(before[key], after[key]) for key in before if key.startswith("encoder.layers")
    )
    assert (
        "new: head.output; pooler: normed_mean; dropout: 0"
        in (run.run_dir / "train.log").read_text()
    )
    assert plait.load(run.run_dir).model.encoder.config.attention_rate == 0


def test_continued_pretraining_keeps_the_head(trained, corpora):
    source = trained("bert", "mlm")
    run = fine_tune(source.run_dir, *corpora["mlm"], "optim.lr=1e-12", "trainer.max_steps=1")
    assert run.metrics["validation"] == pytest.approx(source.metrics["validation"], rel=1e-5)


def test_next_sentence_prediction_has_its_own_loss_and_trains_the_pooler(corpora):
    scores = (
        run := train(*corpora["mlm"], "task.next_sentence=true", "task.whole_word=true")
    ).metrics["validation"]
    assert scores["loss"] == pytest.approx(scores["mlm_loss"] + scores["next_sentence_loss"])
    assert scores["next_sentence_loss"] > 0
    assert plait.load(run.run_dir).model.blueprint.untrained == ()


def test_layer_decay_slows_each_layer_down(trained, corpora):
    source = trained("bert", "lm")
    run = fine_tune(
        source.run_dir,
        *corpora["lm"],
        "optim.layer_decay=0.5",
        "optim.lr=0.01",
        "trainer.max_steps=1",
    )
    keys = [
        "head.bias",
        *(
            f"encoder.{part}.bias"
            for part in ("layers.1.expand", "layers.0.expand", "embedding_norm")
        ),
    ]
    moved = [
        (saved(source)[key] - last_weights(run.run_dir)[key]).abs().max().item() for key in keys
    ]
    assert moved == pytest.approx(
        [0.01, 0.005, 0.0025, 0.00125], rel=0.01
    )  # Adam's first step is the rate


def test_the_two_recipes_chain(corpora):
    train("experiment=pretrain", *corpora["mlm"])
    run = plait.train(["experiment=finetune", *corpora["classification"], "trainer.max_steps=1"])
    assert "the bert encoder" in (run.run_dir / "train.log").read_text()


@pytest.fixture
def published(trained, cli):
    cli("export", trained("bert", "mlm").run_dir, "hf")
    return safetensors.torch.load_file("hf/model.safetensors")


def edit_config(**changes):
    path = Path("hf/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_published_head_is_kept_whatever_the_order_of_its_labels(trained, corpora, cli):
    cli("export", trained("bert", "classification").run_dir, "hf")
    edit_config(id2label={"0": "food", "1": "animal"}, label2id={"food": 0, "animal": 1})
    run = fine_tune("hf", *corpora["classification"], "optim.lr=1e-12")
    plait.train([f"resume={run.run_dir}", "trainer.max_steps=13"])
    tuned = plait.load(run.run_dir)
    tuned.model.head.temperature.fill_(1)  # it is calibrated anew
    before, after = plait.load("hf").predict(TEXTS), tuned.predict(TEXTS)
    assert after == [pytest.approx(each) for each in before]


def test_old_checkpoints_with_gamma_a_pickle_and_a_bare_vocabulary(published):
    expected = plait.load("hf").predict(TEXTS)
    vocabulary = plait.load("hf").model.task.tokenizer.backend.get_vocab()
    for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        Path("hf", name).unlink()
    write("hf/vocab.txt", "\n".join(sorted(vocabulary, key=vocabulary.get)))
    torch.save(
        {
            key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): each
            for key, each in published.items()
        },
        "hf/pytorch_model.bin",
    )
    assert plait.load("hf").predict(TEXTS) == expected


def test_a_checkpoint_without_a_head_does_not_predict(published, cli, corpora):
    bare = {
        key.removeprefix("bert."): each
        for key, each in published.items()
        if key.startswith("bert.")
    }
    safetensors.torch.save_file(bare, "hf/model.safetensors")
    assert cli("predict", "hf", "a [MASK]").refuses("no head")
    assert cli("encode", "hf", "a").refuses("pooler", "--pooler mean")
    mean = plait.load("hf", pooler="mean").encode(["a cat"])
    torch.testing.assert_close(mean.pooled_output, mean.sequence_output.mean(1))
    assert (
        "head.transform.dense"
        in (fine_tune("hf", *corpora["mlm"]).run_dir / "train.log").read_text()
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_hidden_layers": 1}, ["do not fit", "unexpected"]),
        ({"num_hidden_layers": 3}, ["do not fit", "missing"]),
        ({"intermediate_size": 64}, ["do not fit", "wrong shape"]),
        ({"vocab_size": 9000}, ["tokenizer", "9,000"]),
        ({"model_type": "electra"}, ["do not fit", "missing"]),
        ({"hidden_act": "relu"}, ["hidden_act"]),
        ({"position_embedding_type": "relative_key"}, ["position_embedding_type"]),
        ({"auto_map": {"AutoModel": "x.Y"}}, ["never runs"]),
    ],
)
@pytest.mark.usefixtures("published")
def test_a_config_that_does_not_fit_is_refused(changes, words, cli):
    edit_config(**changes)
    assert cli("predict", "hf", "a [MASK]").refuses(*words)


@pytest.mark.usefixtures("published")
def test_damaged_or_executable_weights_are_refused(cli):
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    weights = Path("hf/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-100])
    assert cli("predict", "hf", "a").refuses("model.safetensors", "truncated")
    weights.unlink()
    torch.save({"x": Marker()}, "hf/pytorch_model.bin")
    assert cli("predict", "hf", "a").refuses("never runs")
    assert not Path("ran").exists()


def test_another_tokenizer_or_direction_is_refused(trained, corpora, cli):
    shutil.copytree(trained("bert", "mlm").run_dir / "model", "model")
    other = write("other/tokenizer.json", tokenizer_for(["other words"]).definition)
    start = ["train", "encoder=pretrained", "encoder.path=model", *corpora["mlm"]]
    for override in ("tokenizer=bpe", "tokenizer.vocab_size=50", "tokenizer.path=other"):
        assert cli(*start, override).refuses("tokenizer that they were trained with")
    assert cli(*start, "task=lm").refuses("causal")
    shutil.copy(other, "model")
    assert cli("predict", "model", "a").refuses("not the tokenizer")
    assert cli("predict", "nobody/nothing", "a").refuses("nobody/nothing")


@pytest.mark.parametrize("name", ["bert_classification", "modernbert_mlm", "basic_rnn_lm"])
def test_a_model_of_format_version_1_opens(name):
    folder = ROOT / "tests/fixtures/version_1"
    expected, model = (
        json.loads((folder / "expected.json").read_text())[name],
        plait.load(folder / name, "cpu"),
    )
    assert model.encode(TEXTS).pooled_output.flatten().tolist() == pytest.approx(
        expected["pooled_output"], abs=1e-5
    )
    assert [model.model.task.describe(each) for each in model.predict(TEXTS)] == expected[
        "predictions"
    ]


def test_a_newer_format_asks_for_an_upgrade(cli):
    shutil.copytree(ROOT / "tests/fixtures/version_1/basic_rnn_lm", "model")
    write("model/model.json", '{"format_version": 99}')
    assert cli("predict", "model", "a").refuses("99", "Upgrade")


def test_predicting_reads_standard_input_and_imports_no_lightning(trained):
    code = "import sys; from plait.cli.main import main; main(sys.argv[1:]); "
    code += "assert not {'pytorch_lightning', 'transformers'} & set(sys.modules)"
    run = trained("bert", "regression").run_dir
    done = subprocess.run(
        [sys.executable, "-c", code, "predict", run],
        input="a\tcat\n汤\tfood\n".encode(),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    values = [json.loads(line)["value"] for line in done.stdout.splitlines()]
    assert values == pytest.approx(
        [each["value"] for each in plait.load(run).predict([("a", "cat"), ("汤", "food")])]
    )


def test_predictions_keep_their_order_and_stream(trained, cli):
    run = trained("bert", "classification").run_dir
    texts = [
        " ".join(["cat", "soup", "old"][: 1 + n % 3] * (1 + n * 7 % 20)) for n in range(70)
    ] + [""]
    write("input.csv", "id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts)))
    model = plait.load(run)
    alone = [model.predict(text)[0]["score"] for text in texts]
    assert [
        each["score"]
        for each in cli("predict", run, "--input", "input.csv", "--batch-size=2").lines
    ] == pytest.approx(alone, abs=1e-5)
    vectors = torch.tensor(
        [each["pooled_output"] for each in cli("encode", run, "--input", "input.csv").lines]
    )
    torch.testing.assert_close(vectors, model.encode(texts).pooled_output)
    assert model.encode(texts).sequence_output.shape == (71, 24, 32)  # the saved maximum length
    rows = (plait.Row.of("cat") for _ in range(10_000))
    next(model.predict_rows(rows, model.options({})))
    assert len(list(rows)) > 9_000
