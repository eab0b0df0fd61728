import numpy as np
import pytest
import torch
import transformers

import plait
from helpers import train, untrained_model, write
from plait import Tokens
from plait.checks.fakes import batches_of, examples_for
from plait_plugins.tasks.rtd import _sampled


def test_sampling_follows_the_probabilities_and_never_takes_an_impossible_token():
    shares = torch.tensor([0, 0.2, 0, 0.8, 0]).expand(1000, -1)
    chances = torch.linspace(0, 1, 1000).double().clamp(max=1 - 2**-53).float()
    assert _sampled(shares, chances).bincount(minlength=5).tolist() == [0, 200, 0, 800, 0]
    assert torch.equal(_sampled(shares[0], chances), _sampled(shares, chances))


def test_a_token_is_labelled_replaced_only_if_the_encoder_is_shown_another():
    model = untrained_model("bert", "rtd", "task.mask_probability=0.9").train()
    (batch,), shown = batches_of(model, examples_for(model, 64)), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0].ids.flatten()))
    output, targets = model.task.forward(model.encoder, model.head, batch), batch.targets
    original = batch.tokens.ids.flatten().index_copy(0, targets["masked"], targets["originals"])
    assert torch.equal(output.records["replaced"], (shown[0] != original)[targets["judged"]])
    assert not model.tokenizer.is_special[shown[0][targets["masked"]]].any()
    generator = model.parts["generator"]
    assert generator.encoder.embedding is model.encoder.embedding
    assert torch.autograd.grad(
        output.losses["discriminator"], generator.head.bias, allow_unused=True
    ) == (None,)


def test_it_learns_and_leaves_its_generator_behind(corpora, cli):
    letters = "abcdefghijklmnopqrst"
    starts = np.random.default_rng(0).integers(10, size=300)
    write("runs.txt", "".join(f"{' '.join(letters[n] * 8)} {m}\n" for m, n in enumerate(starts)))
    run = train(
        "task=rtd",
        "data.train=runs.txt",
        "trainer.max_steps=300",
        "batch_size=16",
        "task.mask_probability=0.3",
    )
    scores = run.metrics["validation"]
    assert scores["accuracy"] > scores["baseline_accuracy"] + 0.02
    parts = scores["generator_loss"] + 50 * scores["discriminator_loss"]
    assert scores["loss"] == pytest.approx(parts)
    model = plait.load(run.run_dir).model
    assert not any("generator" in key for key in model.state_dict())
    assert "generator_loss" not in plait.evaluate(run, "runs.txt")
    tuned = train(
        "encoder=pretrained", f"encoder.path={run.run_dir}", "task=mlm", "data.train=runs.txt"
    )
    assert tuned.metrics["step"] == 12
    assert cli("export", run.run_dir, "theirs").status == 0
    theirs, tokens = (
        transformers.AutoModelForTokenClassification.from_pretrained("theirs"),
        Tokens.pad([[2, 7, 8, 3]]),
    )
    torch.testing.assert_close(theirs(tokens.ids).logits, model(tokens).logits)
