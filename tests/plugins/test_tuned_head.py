"""The solved head, calibration and the adversary, each beside a plain version."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

import plait
from helpers import encoder_for
from plait_plugins.tasks import _calibration as calibration
from plait_plugins.tasks._adversary import worst_vectors
from plait_plugins.tasks._tuned_head import PRIOR_VARIANCE, TunedHead

LOSS = partial(F.cross_entropy, reduction="sum")


def clusters(count, classes=4):
    torch.manual_seed(0)
    targets = torch.arange(count) % classes
    return 50 + torch.randn(classes, 32)[targets] * 0.3 + torch.randn(count, 32), targets


def test_the_solved_head_is_scikit_learns_logistic_regression():
    head, (vectors, targets) = TunedHead(encoder_for("bert"), "classification", 4), clusters(1000)
    head.eval().solve(vectors, targets, LOSS, [False] * 4)
    centred = (vectors - vectors.mean(0)).double()
    cost = PRIOR_VARIANCE / centred.square().sum(1).mean().item()
    peer = LogisticRegression(C=cost, tol=1e-9, max_iter=999).fit(centred, targets)
    expected = torch.from_numpy(peer.predict_proba(centred)).float()
    torch.testing.assert_close(head(vectors).softmax(1), expected, atol=2e-3, rtol=0)

    head.temperature.fill_(2)
    plain = plait.LinearHead(encoder_for("bert"), "classification", 4).eval()
    plain.load_state_dict(head.folded(), strict=False)
    torch.testing.assert_close(plain(vectors), head(vectors), atol=1e-4, rtol=0)


def test_a_solution_that_only_fits_noise_is_shrunk():
    head, (vectors, _) = TunedHead(encoder_for("bert"), "classification", 2), clusters(90)
    head.eval().solve(vectors, torch.randint(2, (90,)), LOSS, [False] * 2)
    assert head(vectors).softmax(1).amax(1).mean() < 0.6


def test_known_outputs_stay_while_a_new_one_is_solved():
    head, (vectors, targets) = TunedHead(encoder_for("bert"), "classification", 4), clusters(400)
    old = targets < 3
    head.eval().solve(vectors[old], targets[old], LOSS, [False] * 4)
    before = head(vectors)
    head.solve(head.features(vectors), targets, LOSS, [True, True, True, False])
    assert torch.equal(head(vectors)[:, :3], before[:, :3])
    assert (before.argmax(1) == 3).sum() == 0
    assert (head(vectors).argmax(1)[~old] == 3).float().mean() > 0.6


@pytest.mark.parametrize("heat", [0.5, 1, 3])
def test_the_temperature_that_made_the_labels_is_found(heat):
    torch.manual_seed(0)
    logits = torch.randn(20_000, 5) * 2 * heat
    targets = torch.multinomial((logits / heat).softmax(1), 1)[:, 0]
    records = calibration.softmax_records(logits, targets)
    found = calibration.softmax_temperature(records)
    assert found.item() == pytest.approx(heat, rel=0.06)
    confidence, of_targets = calibration.probabilities(records, found)
    torch.testing.assert_close(confidence.float(), (logits / found).softmax(1).amax(1))
    torch.testing.assert_close(-of_targets.mean().float(), F.cross_entropy(logits / found, targets))
    assert calibration.calibration_error(confidence, records["guesses"] == targets) < 0.015


def test_a_few_right_answers_do_not_bring_certainty():
    records = calibration.softmax_records(torch.tensor([[2.0, 0]] * 4), torch.zeros(4).long())
    confidence, _ = calibration.probabilities(records, calibration.softmax_temperature(records))
    assert 0.7 < confidence[0] < 0.9


def test_the_calibration_error_weighs_each_bin_by_its_answers():
    confidence, right = torch.tensor([0.9, 0.9, 0.9, 0.5]), torch.tensor([1, 1, 0, 1]).bool()
    expected = 0.75 * (0.9 - 2 / 3) + 0.25 * 0.5
    assert calibration.calibration_error(confidence, right) == pytest.approx(expected)


def test_the_adversary_raises_the_loss_of_each_row_that_is_known_whatever_its_neighbours():
    encoder, rows = encoder_for("bert", pooler="normed_mean"), [[2, 7, 8, 9, 3], [2, 11, 3]]
    direction, tokens = torch.randn(32), plait.Tokens.pad(rows)

    def losses_of(size):
        return lambda vectors: size + vectors @ direction - (vectors @ direction).detach()

    together = worst_vectors(encoder, tokens, 0.05, losses_of(0))
    assert (together @ direction > encoder.pool(tokens) @ direction + 0.5).all()
    alone = worst_vectors(encoder, plait.Tokens.pad(rows[1:]), 0.05, losses_of(0))
    torch.testing.assert_close(alone[0], together[1], atol=1e-5, rtol=0)
    unknown = worst_vectors(encoder, tokens, 0.05, losses_of(20))
    torch.testing.assert_close(unknown, encoder.pool(tokens))
