"""A loss over the whole step. Several processes are in test_processes.py."""

import weakref

import pytest
import torch

from helpers import train, untrained_model
from replays import gradients_with_dropout, loss_of, step_of


@pytest.mark.parametrize(
    "case", [["bert"], ["lstm"], ["modernbert", "encoder.gradient_checkpointing=true"]], ids=str
)
def test_with_dropout_the_replayed_gradient_is_the_plain_one(case):
    replayed, plain = gradients_with_dropout(case[0], "cpu", *case[1:])
    assert plain["encoder.embedding.weight"].abs().max() > 0.01
    torch.testing.assert_close(replayed, plain, atol=1e-5, rtol=1e-5)


def test_no_two_micro_batches_keep_their_states_at_once():
    model = untrained_model("bert", "embedding").train()
    alive, counts = [], []

    def watch(layer, inputs, output):
        alive.append(weakref.ref(output.untyped_storage()))  # GELU saves it for the backward pass
        counts.append(sum(each() is not None for each in alive))

    model.encoder.layers[0].expand.register_forward_hook(watch)
    step = step_of(model, 16, 6)
    loss_of(model, step).backward()
    assert len(step.share.micro_batches) == 8
    assert counts == [1] * (8 + 7)  # the last is not replayed


def test_devices_share_out_the_sequences_and_a_spare_one_has_none():
    model = untrained_model("bert", "embedding")
    steps = [step_of(model, 1, rank=rank, world_size=4) for rank in range(4)]
    assert sorted(place for each in steps for place in each.share.places.tolist()) == [0, 1, 2]
    assert sum(each.tokens for each in steps) == len(steps[0].batches[0].tokens.real)
    assert steps[3].share.micro_batches


def test_a_large_batch_is_cut_into_micro_batches_with_no_setting(corpora):
    run = train("encoder=bert", *corpora["embedding"], "batch_size=1024", "trainer.max_steps=1")
    assert "micro_batch_tokens: 6144" in (run.run_dir / "config.yaml").read_text()


def test_no_score_depends_on_the_batch_size(corpora, trained, cli):
    folder, rows = trained("bert", "embedding").run_dir, corpora["embedding"][1]
    scores = [
        cli("evaluate", folder, rows.replace("train=", "test="), size, "--no-report").lines[0]
        for size in ("batch_size=2", "batch_size=64", "micro_batch_size=3")
    ]
    assert scores[0] == scores[1] == pytest.approx(scores[2], rel=1e-5)
