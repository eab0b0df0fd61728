import pytest
import torch
import torch.nn.functional as F

import plait
from helpers import encoder_for
from plait.checks.encoder import gradients
from plait.contract import layers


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


@pytest.mark.parametrize("positions", [0, 1, 200])
def test_the_chunked_loss_equals_cross_entropy(positions, monkeypatch):
    monkeypatch.setattr(layers, "TILE_ROWS", 64)
    monkeypatch.setattr(layers, "TILE_TOKENS", 7)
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
