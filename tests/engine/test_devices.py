"""What can be shown of the GPU path without a GPU."""

import re

import pytest
import torch

import plait
from helpers import SEARCH_TASKS, TASKS, Operations, train, untrained_model
from plait import Transformer
from plait.checks.fakes import batches_of, examples_for, rows_for
from plait.model.precision import choose_precision
from plait.nn import transformer


def step_on_meta(encoder, task, *overrides):
    """Meta tensors hold no values, so reading one fails, as does mixing in a CPU tensor."""
    model = untrained_model(encoder, task, *overrides).train()
    (batch,) = batches_of(model, examples_for(model, 8))
    model, batch = model.to("meta"), batch.to(torch.device("meta"))
    sum(model.task.forward(model.encoder, model.head, batch).losses.values()).backward()
    return model.encoder


@pytest.mark.parametrize("task", TASKS + SEARCH_TASKS)
@pytest.mark.parametrize("encoder", ["basic_rnn", "lstm", "bert", "modernbert"])
def test_a_step_stays_on_its_device_and_reads_nothing_back(encoder, task):
    assert step_on_meta(encoder, task).embedding.weight.grad.is_meta


@pytest.mark.parametrize("encoder", ["roberta", "distilbert", "electra", "mpnet"])
def test_a_step_of_berts_kin_does_too(encoder):
    assert step_on_meta(encoder, "classification").embedding.weight.grad.is_meta


@pytest.mark.parametrize("task", ["lm", "mlm", "rtd"])
@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_a_packed_step_does_too(encoder, task):
    packed = "task.pack=true", "task.attend_across=false"
    assert step_on_meta(encoder, task, *packed).embedding.weight.grad.is_meta


def test_a_crfs_step_does_too():
    assert step_on_meta(
        "bert", "token_classification", "task.crf=true"
    ).embedding.weight.grad.is_meta


@pytest.mark.parametrize(("encoder", "task"), [("bert", "lm"), ("modernbert", "mlm")])
def test_the_variable_length_kernel_gets_the_shapes_that_it_expects(encoder, task, monkeypatch):
    monkeypatch.setattr(Transformer, "_can_use_varlen", lambda *_: True)
    assert step_on_meta(encoder, task).layers[0].projection.weight.grad is not None


@pytest.mark.parametrize(
    ("encoder", "task"),
    [("basic_rnn", "lm"), ("bert", "mlm"), ("modernbert", "regression"), ("bert", "embedding")],
)
def test_bf16_follows_float32(encoder, task, corpora, trained):
    half = train(
        f"encoder={encoder}", *corpora[task], "encoder.dropout=0", "trainer.precision=bf16"
    )
    full = trained(encoder, task, "encoder.dropout=0").metrics["validation_last"]["loss"]
    assert half.metrics["validation_last"]["loss"] == pytest.approx(full, rel=0.02)
    assert half.metrics["validation_last"]["loss"] != full


@pytest.mark.parametrize("encoder", ["lstm", "bert", "modernbert"])
def test_a_step_uses_no_operator_that_mps_lacks_and_waits_for_its_copies(encoder, monkeypatch):
    copies, real = [], torch.Tensor.to

    def to(tensor, *arguments, **options):
        copies.append(options.get("non_blocking", False))
        return real(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", to)
    with Operations() as operations:
        step_on_meta(encoder, "lm")
    assert copies
    assert not any(copies)
    assert torch.ops.aten.take.default not in operations.used


class OnMps(torch.Tensor):
    """Stands in for a tensor on an Apple GPU, as does whatever is computed from it."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        result = super().__torch_function__(function, types, arguments, options)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            assert getattr(result, "dtype", None) is not torch.float64, function
        return result


@pytest.mark.parametrize("task", TASKS)
def test_scoring_and_predicting_make_no_float64_on_the_device(task):
    model = untrained_model("bert", task).requires_grad_(False)
    rows = rows_for(model, 8)
    (batch,) = batches_of(model, list(model.task.prepare(rows)))
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            table |= {
                key: each.as_subclass(OnMps) for key, each in table.items() if each is not None
            }
    output = model.task.forward(model.encoder, model.head, batch)
    assert all(isinstance(loss, OnMps) for loss in output.losses.values())
    records = plait.Records({name: each.cpu() for name, each in output.records.items()}, rows)
    model.task.tune(model.head, records)
    assert model.task.score(model.head, records, dict.fromkeys(output.losses, 1.0))["baseline_loss"]
    prompts = [model.task.prompt(rows[0])]
    assert model.task.predict(model.encoder, model.head, prompts, model.task.Options())


@pytest.fixture
def attention_calls(monkeypatch):
    """For each call, whether cuDNN's attention was allowed, and the queries' type."""
    calls, real = set(), torch.nn.functional.scaled_dot_product_attention

    def attention(query, *arguments, **options):
        calls.add((torch.backends.cuda.cudnn_sdp_enabled(), query.dtype))
        return real(query, *arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attention)
    return calls


def test_no_command_lets_cudnn_plan_attention(corpora, cli, attention_calls):
    run = train("encoder=bert", *corpora["mlm"], "encoder.dropout=0", "trainer.max_steps=1").run_dir
    for use in (["predict", "a [MASK]"], ["encode", "a"], ["evaluate", corpora["mlm"][3]]):
        assert cli(use[0], run, use[1]).lines
    assert {allowed for allowed, _ in attention_calls} == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("task", ["classification", "regression", "mlm"])
def test_a_model_is_used_in_half_precision_and_answers_in_full(
    task, corpora, trained, cli, monkeypatch
):
    run = trained("bert", task).run_dir
    texts = ["a [MASK]", "cat"]
    full = cli("evaluate", run, corpora[task][2], "trainer.precision=32").lines[0]["loss"]
    products, attend = set(), transformer.attend

    def watched(inputs, *others):
        products.add(inputs[0].dtype)
        return attend(inputs, *others)

    monkeypatch.setattr(transformer, "attend", watched)
    half = cli("evaluate", run, corpora[task][2], "trainer.precision=bf16").lines[0]["loss"]
    assert half == pytest.approx(full, rel=0.02)
    printed = cli("predict", run, *texts, "--precision=bf16").out
    answer = float(re.search(r"\d+\.\d+", printed)[0])
    assert answer != torch.tensor(answer).bfloat16().item()
    vectors = plait.load(run, precision="bf16").encode(texts)
    assert {each.dtype for each in vectors} == {torch.float32}
    assert products == {torch.bfloat16}


@pytest.mark.parametrize(
    ("capability", "training", "using"),
    [(9, "bf16-mixed", "bf16-mixed"), (7, "32-true", "16-mixed"), (6, "32-true", "32-true")],
)
def test_each_card_gets_its_own_half_precision(capability, training, using, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: capability >= 8)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (capability, 0))
    chosen = [choose_precision(None, torch.device("cuda"), each) for each in (True, False)]
    assert chosen == [training, using]
    with pytest.raises(plait.PlaitError, match="float64"):
        choose_precision("64", torch.device("mps"), True)
