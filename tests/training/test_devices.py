"""What can be shown of the GPU path without a GPU."""

import pytest
import torch

import plait
from helpers import train
from plait.checks.pairing import batches_of, build, examples_for
from plait.model.model import choose_direction
from plait_plugins.encoders._transformer import Transformer

TASKS = ["lm", "mlm", "classification", "regression", "token_classification"]


def step_on_meta(encoder, task, **options):
    """Meta tensors hold no values, so reading one fails, as does mixing in a CPU tensor."""
    direction = choose_direction(plait.encoders[encoder], plait.tasks[task])
    model = build({"name": encoder, **options}, {"name": task}, direction).train()
    (batch,) = batches_of(model, examples_for(model, 8))
    model, batch = model.to("meta"), batch.to(torch.device("meta"))
    sum(model.task.forward(model.encoder, model.head, batch).losses.values()).backward()
    return model.encoder


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("encoder", ["basic_rnn", "lstm", "bert", "modernbert"])
def test_a_step_stays_on_its_device_and_reads_nothing_back(encoder, task):
    assert step_on_meta(encoder, task).embedding.weight.grad.is_meta


@pytest.mark.parametrize(("encoder", "task"), [("bert", "lm"), ("modernbert", "mlm")])
def test_the_variable_length_kernel_gets_the_shapes_that_it_expects(encoder, task, monkeypatch):
    monkeypatch.setattr(Transformer, "_can_use_varlen", lambda *_: True)
    assert step_on_meta(encoder, task).layers[0].projection.weight.grad is not None


@pytest.mark.parametrize(
    ("encoder", "task"), [("basic_rnn", "lm"), ("bert", "mlm"), ("modernbert", "regression")]
)
def test_bf16_follows_float32(encoder, task, corpora, trained):
    half = train(
        f"encoder={encoder}", *corpora[task], "encoder.dropout=0", "trainer.precision=bf16"
    )
    full = trained(encoder, task, "encoder.dropout=0").metrics["validation_last"]["loss"]
    assert half.metrics["validation_last"]["loss"] == pytest.approx(full, rel=0.02)
    assert half.metrics["validation_last"]["loss"] != full
