"""What a run says of itself, and the steps that it skips."""

import csv
import re

import pytest
import torch

from helpers import last_weights, train, untrained_model
from meddlers import meddle
from plait import Batch, PlaitError, Tokens
from plait.engine.gradients import clip_or_drop
from plait.engine.utilisation import work_for_a_token


def log_of(run):
    (path,) = run.run_dir.glob("csv/*/metrics.csv")
    with path.open() as file:
        return [row for row in csv.DictReader(file) if row["train/tokens"]]


def test_the_logs_have_tokens_the_norm_and_the_share_of_the_peak(corpora):
    plain = ["optim=sgd", "optim.momentum=0", "optim.weight_decay=0", "optim.clip=0"]
    every = ["trainer.log_every_n_steps=1", "checkpoint.keep_every_n_steps=1"]
    run = train(*corpora["lm"], *plain, *every, "trainer.max_steps=7")
    last = log_of(run)[-1]
    before, after = (torch.load(run.run_dir / f"checkpoints/step-{n}.ckpt") for n in (6, 7))
    moved = [(after["weights"][key] - each).flatten() for key, each in before["weights"].items()]
    norm = torch.cat(moved).norm().item() / float(last["train/lr"])
    assert float(last["train/grad_norm"]) == pytest.approx(norm, rel=1e-3)
    assert int(last["train/tokens"]) == run.metrics["train"]["tokens"]
    assert 0 < float(last["train/mfu"]) < 1
    log = (run.run_dir / "train.log").read_text()
    assert re.search(r"Estimate: \d:\d\d:\d\d for the other 3 steps.*Peak memory: [\d.]+ GB", log)


@pytest.mark.parametrize("encoder", ["bert", "lstm"])
def test_a_tokens_work_is_that_of_the_formula(encoder):
    model = untrained_model(encoder, "lm", "encoder.hidden_size=32", "encoder.num_layers=1")
    batch = Batch(Tokens.pad([[5] * 10]), {"next": torch.full([10], 5)}, {"token": 10})
    layers = 12 * 32**2 + 2 * 10 * 32 + 32**2 if encoder == "bert" else 8 * 32**2
    assert work_for_a_token(model, batch, 3) == 6 * (layers + 32 * model.blueprint.vocab_size)


@pytest.mark.parametrize("optimiser", ["adamw", "muon", "sgd"])
def test_a_step_whose_gradient_is_not_finite_is_skipped_and_counted(optimiser, corpora):
    spoil = meddle("SpoilGradient", steps="[1,4,5,6,7]")
    run = train(*corpora["mlm"], f"optim={optimiser}", "checkpoint.keep_every_n_steps=1", *spoil)
    before, after = (torch.load(run.run_dir / f"checkpoints/step-{n}.ckpt") for n in (3, 7))
    torch.testing.assert_close(after["weights"], before["weights"], atol=0, rtol=0)
    torch.testing.assert_close(after["optimizer"]["state"], before["optimizer"]["state"])
    assert all(each.isfinite().all() for each in last_weights(run.run_dir).values())
    assert run.metrics["train"]["skipped_steps"] == int(log_of(run)[-1]["train/skipped_steps"]) == 5


@pytest.mark.parametrize(("steps", "spoiled"), [(12, "[3,4,5,6,7]"), (2, "[1,2]")])
def test_a_run_of_them_stops(steps, spoiled, corpora):
    with pytest.raises(PlaitError, match=r"not finite for \d steps in a row"):
        train(
            *corpora["mlm"], f"trainer.max_steps={steps}", *meddle("SpoilGradient", steps=spoiled)
        )


def test_off_the_cpu_a_fused_optimiser_is_told_and_nothing_is_read_back():
    weight = torch.nn.Parameter(torch.ones(3, device="meta"))
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.AdamW([weight])
    optimizer._step_supports_amp_scaling = True
    with pytest.MonkeyPatch.context() as patch:  # torch has no list kernels for this device
        patch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda _: True)
        assert clip_or_drop(optimizer, 1.0, None).is_meta
    assert optimizer.found_inf.is_meta
