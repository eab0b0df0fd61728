import shutil

import pytest
import safetensors.torch
import torch

import plait
from checkpoints import assert_agrees, save_checkpoint
from helpers import QUICK, assert_same_weights, last_weights, process, train
from meddlers import meddle
from plait.errors import RunFailed

LORA = "encoder=pretrained", "encoder.path=hf", "adapter=lora", "optim.lr=0.01"


def saved(run):
    return safetensors.torch.load_file(run.run_dir / "model/model.safetensors")


@pytest.mark.parametrize(
    ("model_type", "task", "head"),
    [
        ("bert", "classification", "SequenceClassification"),  # with a pooler that is new
        ("mpnet", "mlm", "MaskedLM"),
        ("albert", "token_classification", "TokenClassification"),
    ],
)
def test_the_saved_model_is_plain_and_scores_as_the_trained_one(
    model_type, task, head, corpora, cli
):
    save_checkpoint(model_type)
    run = train(*LORA, *corpora[task], "adapter.rank=2", "trainer.max_steps=3")
    source, weights = plait.load("hf").model.state_dict(), saved(run)
    assert not any("lora" in key for key in weights)
    layers = dict(plait.load("hf").model.encoder.named_modules(prefix="encoder"))
    for key in (key for key in source if key.startswith("encoder.") and "pooler" not in key):
        name, _, kind = key.rpartition(".")
        change = weights[key] - source[key]
        if isinstance(layers[name], torch.nn.Linear) and kind == "weight":
            assert torch.linalg.matrix_rank(change, atol=1e-5) == 2
        else:
            assert not change.any()

    # The run's own figure was scored before merging.
    data = corpora[task][2].replace("validation=", "test=")
    (scores,) = cli("evaluate", run.run_dir, data).lines
    assert scores["loss"] == pytest.approx(run.metrics["validation"]["loss"], abs=1e-5)
    cli("export", run.run_dir, "out")
    assert_agrees(plait.load(run.run_dir).model, "out", head, ["the cat", "soup is here"])


def test_it_resumes_exactly_and_recomputing_changes_nothing(corpora):
    save_checkpoint("roberta")
    settings = [*LORA, *corpora["classification"], "trainer.val_check_interval=2"]
    unbroken = train(*settings, "adapter.recompute=false")
    with pytest.raises(RunFailed):
        train(*settings, "run_dir=run", *meddle("Terminate", step=5))
    shutil.rmtree("hf")
    resumed = plait.train(["resume=run", "adapter.recompute=false"])
    assert_same_weights("run", unbroken.run_dir)
    assert resumed.metrics["validation"] == unbroken.metrics["validation"]
    torch.testing.assert_close(saved(resumed), saved(unbroken), atol=0, rtol=0)


def test_two_processes_train_it_alike(corpora):
    save_checkpoint("bert", "PreTraining")  # whose pooler MLM does not reach
    settings = [
        *LORA,
        *corpora["mlm"],
        "encoder.dropout=0",
        "optim.eps=1e-4",
        "trainer.max_steps=4",
    ]
    done = process("train", *QUICK, *settings, "trainer.devices=2", "run_dir=two")
    assert done.status == 0, done.err
    assert_same_weights("two", train(*settings).run_dir, 1e-5)


def test_half_precision_does_not_round_the_merged_weights(corpora):
    save_checkpoint("distilbert")
    run = train(*LORA, *corpora["classification"], "trainer.precision=bf16", "trainer.max_steps=1")
    name, weights = "encoder.layers.0.expand", last_weights(run.run_dir)
    update = 2 * weights[f"{name}.lora.up"] @ weights[f"{name}.lora.down"]
    torch.testing.assert_close(saved(run)[f"{name}.weight"], weights[f"{name}.weight"] + update)


def test_what_it_cannot_adapt_is_refused(trained, corpora, cli):
    lstm = "encoder=pretrained", f"encoder.path={trained('lstm', 'lm').run_dir}", *corpora["lm"]
    assert cli("train", *lstm, "adapter=lora").refuses("linear layers")
    assert cli("train", *lstm, "adapter=lora", "optim.freeze_encoder=true").refuses("freeze")
    assert cli("train", "adapter=lora").refuses("encoder=pretrained")
    assert cli("train", "adapter.rank=4").refuses("adapter=NAME")
    assert cli("train", "adapter=lora", "adapter.rank=0").refuses("adapter.rank")
    for none in ("none", "null"):
        assert "adapter: {}" in cli("train", f"adapter={none}", "--cfg=job").out
    assert cli("train", "experiment=null").refuses("no experiment called null")
