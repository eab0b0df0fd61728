from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import plait
from helpers import encoder_for
from plait.checks.encoder import gradients, random_rows
from plait.nn import attention, cpu_attention, products, tiled_loss


@pytest.fixture(params=["MKL", "oneDNN"])
def library(request, monkeypatch):
    """Each library in turn, whatever the processor and however small the product."""
    if request.param == "oneDNN" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(products, "PREFER_ONEDNN", request.param == "oneDNN")
    monkeypatch.setattr(products, "LEAST_WORK", 1)
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("shape", [(37, 24), (1, 24), (0, 24), (3, 5, 24), (24,)])
@pytest.mark.parametrize(("biased", "stride"), [(False, 1), (True, 1), (True, 2)])
def test_project_equals_linear_and_so_do_two_derivatives(shape, biased, stride, library):
    rows = torch.randn(*shape[:-1], 24 * stride)[..., ::stride].requires_grad_()
    weight = torch.randn(19, 24 * stride)[:, ::stride].requires_grad_()
    inputs = [rows, weight, *[torch.randn(19 * stride)[::stride].requires_grad_()] * biased]
    found = []
    for function in (plait.project, F.linear):
        output = function(*inputs)
        summed = torch.autograd.grad(output.sum(), inputs, retain_graph=True)
        first = torch.autograd.grad(output.sin().sum(), inputs, retain_graph=True)
        again = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(each.mean() for each in again), inputs)
        found.append([output, *summed, *first, *second])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_an_encoder_keeps_the_contract_on_each_library(name, library):
    with torch.profiler.profile() as profile:
        encoder_for(name)(plait.Tokens.pad([[5, 6, 7], [8]])).sequence_output.sum().backward()
    used = {each.name for each in profile.events()}
    assert ("aten::mkldnn_linear_backward_weights" in used) == (library == "oneDNN")
    if (
        library == "oneDNN"
    ):  # tests/checks has the same for MKL, which takes all products this small
        plait.check(name, ["encoder.hidden_size=32", "data.max_length=32"])


@pytest.mark.parametrize("library", ["oneDNN"], indirect=True)
@pytest.mark.parametrize("fault", ["changed", "gone"])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(torch.ops.mkldnn, "_linear_pointwise"), (torch, "mkldnn_linear_backward_weights")],
    ids=["forward", "backward"],
)
def test_a_private_operator_that_disagrees_is_not_used(owner, name, fault, library, monkeypatch):
    real = getattr(owner, name)
    changed = {
        "_linear_pointwise": lambda *inputs: 2 * real(*inputs),
        "mkldnn_linear_backward_weights": lambda *inputs: [2 * real(*inputs)[0]],
    }
    monkeypatch.setattr(owner, name, changed[name] if fault == "changed" else None)
    fresh = {}  # the module as a new process has it
    exec(Path(products.__file__).read_text(), fresh)
    fresh.update(PREFER_ONEDNN=True, LEAST_WORK=1)
    inputs = [torch.randn(5, 8, requires_grad=True), torch.randn(3, 8, requires_grad=True)]
    outputs = [function(*inputs) for function in (fresh["project"], F.linear)]
    found = [[each, *torch.autograd.grad(each.sum(), inputs)] for each in outputs]
    torch.testing.assert_close(*found)


def test_dropout_drops_the_share_keeps_the_mean_and_follows_the_seed():
    ones = torch.ones(999, 501, requires_grad=True)
    torch.manual_seed(0)
    dropped = plait.dropout(ones, 0.1, True)
    assert (dropped == 0).double().mean().item() == pytest.approx(0.1, abs=2e-3)
    assert dropped.max().item() == pytest.approx(1 / 0.9, rel=1e-4)
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped)
    assert not torch.equal(plait.dropout(ones, 0.1, True), dropped)
    torch.manual_seed(0)
    assert torch.equal(plait.dropout(ones, 0.1, True), dropped)
    assert plait.dropout(ones, 0.1, False) is ones


@pytest.mark.parametrize("width", [1, 50, 128, 256])
def test_dropout_treats_units_alike_and_apart(width):
    torch.manual_seed(0)
    dropped = (plait.dropout(torch.ones(20_000, width), 0.2, True) == 0).float()
    assert (dropped.mean(0) - 0.2).abs().max() < 0.015
    with_next_row = torch.cat([dropped[:-1], dropped[1:]], 1)
    assert (with_next_row.T.corrcoef() - torch.eye(2 * width)).abs().max() < 0.05


@pytest.mark.parametrize("shape", [(), (0, 4), (3,), (2, 3, 200)])
@pytest.mark.parametrize("probability", [0.5, 1.0])
def test_dropout_takes_any_shape_and_has_two_derivatives(shape, probability):
    def seeded(values):
        torch.manual_seed(0)
        return plait.dropout(values, probability, True)

    values = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    mask = seeded(torch.ones_like(values))
    assert set(mask.flatten().tolist()) <= {0, 2 * (probability < 1)}
    (first,) = torch.autograd.grad(seeded(values).square().sum(), values, create_graph=True)
    torch.testing.assert_close(first, 2 * mask**2 * values)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), values)[0], 2 * mask**2)


@pytest.mark.parametrize("rate", [0.0, 0.3])
@pytest.mark.parametrize("bias_shape", [None, (5, 7), (2, 1, 1, 7), (3, 5, 7)])
def test_attention_by_head_equals_the_formula_and_so_do_two_derivatives(
    rate, bias_shape, monkeypatch
):
    monkeypatch.setattr(cpu_attention, "LEAST_SCORES", 0)
    inputs = [torch.randn(2, time, 3, 4).double().requires_grad_() for time in (5, 7, 7)]
    query, key, value = (each.transpose(1, 2) for each in inputs)
    bias = bias_shape and torch.randn(bias_shape).double()
    if bias_shape:
        bias[..., -1] = -torch.inf
    torch.manual_seed(0)
    fast = cpu_attention.attend_on_cpu(query, key, value, bias, rate)
    torch.manual_seed(0)
    shares = (query @ key.mT / 2 + (bias if bias_shape else 0)).softmax(3)
    plain = torch.stack([plait.dropout(each, rate, True) for each in shares.unbind(1)], 1) @ value
    found = []
    for output in (fast, plain):
        first = torch.autograd.grad(output.sin().sum(), inputs, retain_graph=True)
        again = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in again), inputs)
        found.append([output, *first, *second])
    torch.testing.assert_close(*found)


def test_attention_by_head_is_as_exact_in_bf16_as_the_formula(monkeypatch):
    torch.manual_seed(0)
    query, key, value, towards = torch.randn(4, 2, 2, 64, 32).bfloat16()
    key, value = key + 2, value + 2  # as a bias gives them

    def to_query(least_scores, dtype):
        monkeypatch.setattr(cpu_attention, "LEAST_SCORES", least_scores)
        inputs = [each.to(dtype).clone().requires_grad_() for each in (query, key, value)]
        output = cpu_attention.attend_on_cpu(*inputs, None, 0.0)
        return torch.autograd.grad(output, inputs, towards.to(dtype))[0]

    exact = to_query(1 << 40, torch.float64)
    fast, plain = ((to_query(least, torch.bfloat16) - exact).norm() for least in (0, 1 << 40))
    assert fast < 1.3 * plain


@pytest.mark.parametrize(("heads", "size"), [(1, 4), (3, 6)], ids=["shared keys", "wider values"])
def test_long_rows_may_have_keys_and_values_of_other_shapes(heads, size):
    inputs = torch.randn(200, 3, 4), torch.randn(200, heads, 4), torch.randn(200, heads, size)
    packing = plait.Packing(plait.Tokens.pad([[0] * 200]), False, False)
    torch.testing.assert_close(*(plait.attend(inputs, packing, rate, None) for rate in (1e-9, 0)))


@pytest.mark.parametrize("positions", [0, 1, 200])
def test_the_chunked_loss_equals_cross_entropy(positions, library, monkeypatch):
    monkeypatch.setattr(tiled_loss, "TILE_ROWS", 64)
    monkeypatch.setattr(tiled_loss, "TILE_TOKENS", 7)
    encoder = encoder_for("bert")
    head = plait.VocabularyHead(encoder, "mlm", 40)
    both = torch.nn.ModuleList([encoder, head])
    hidden, targets = torch.randn(positions, 32), torch.randint(40, (positions,))
    fast = head.loss(encoder, hidden, targets)[0] * 0.3
    plain = F.cross_entropy(head(encoder, hidden), targets, reduction="sum") * 0.3
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(both, fast), gradients(both, plain))
    torch.testing.assert_close(head.eval().loss(encoder, hidden, targets)[0] * 0.3, plain)
    assert torch.equal(head.loss(encoder, hidden, targets)[1], head(encoder, hidden).argmax(1))


def test_the_held_out_loss_under_autocast_is_that_of_its_own_logits(monkeypatch):
    monkeypatch.setattr(tiled_loss, "TILE_TOKENS", 7)
    encoder = encoder_for("basic_rnn")
    head, targets = plait.VocabularyHead(encoder, "lm", 40).eval(), torch.arange(40)
    hidden = 90 * encoder.embedding.weight  # sure of each target
    with torch.autocast("cpu", torch.bfloat16):
        plain = F.cross_entropy(head(encoder, hidden), targets, reduction="sum")
        torch.testing.assert_close(head.loss(encoder, hidden, targets)[0], plain, atol=1e-3, rtol=0)


@pytest.mark.parametrize("least_work", [1, 1 << 40])
@pytest.mark.parametrize("packs", [(), (2, 1)])
def test_a_cpus_bf16_path_follows_float32(packs, least_work, monkeypatch):
    monkeypatch.setattr(attention, "LEAST_HALF_WORK", least_work)
    monkeypatch.setattr(cpu_attention, "LEAST_SCORES", least_work)
    monkeypatch.setattr(tiled_loss, "TILE_ROWS", 64)
    monkeypatch.setattr(tiled_loss, "TILE_TOKENS", 7)
    encoder = encoder_for("bert", dropout=0.0).train()
    head = plait.VocabularyHead(encoder, "mlm", 40)
    tokens, found = plait.Tokens.pad(random_rows(50, 21, 70))._replace(packs=packs), []
    for in_half in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=in_half):
            loss, _ = head.loss(encoder, encoder.pick(tokens, tokens.real), tokens.real % 40)
        each = gradients(torch.nn.ModuleList([encoder, head]), loss)
        found.append((loss, {name: n for name, n in each.items() if n is not None}))
    (loss, plain), (half_loss, half) = found
    assert half_loss.item() == pytest.approx(loss.item(), rel=2e-3)
    assert half_loss != loss
    for name, each in plain.items():
        assert (half[name] - each).norm() <= 0.05 * each.norm(), name
