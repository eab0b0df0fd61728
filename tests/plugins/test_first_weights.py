"""What a new masked model starts from, and the pairs that teach it to compare texts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import plait
from helpers import QUICK, encoder_for, task_for, tokenizer_for
from plait import Row, Tokens
from plait_plugins.tasks._word_vectors import start_from_counts

WORDS = [f"w{number}" for number in range(200)]
TOKENIZER = tokenizer_for(WORDS)


def test_tokens_with_like_neighbours_start_near_each_other():
    kinds = np.arange(120_000) % 3  # which follow each other in turn, with 20 tokens of each
    ids = 5 + 20 * kinds + np.random.default_rng(0).integers(20, size=len(kinds))
    torch.manual_seed(0)
    table = 0.02 * torch.randn(70, 64)
    before = table.clone()
    start_from_counts(table, ids, np.arange(70) < 5)
    unit = F.normalize(table[5:65], dim=1)
    nearest = (unit @ unit.T).fill_diagonal_(-1).argmax(1)
    assert torch.equal(nearest // 20, torch.arange(60) // 20)
    assert table[5:65].norm().item() == pytest.approx(before[5:65].norm().item(), rel=0.1)
    assert torch.equal(table[:5], before[:5])
    assert torch.equal(table[65:], before[65:])


@pytest.mark.parametrize("heads", [2, 4])
def test_a_matching_head_starts_by_attending_to_equal_tokens(heads):
    encoder = encoder_for("bert", vocab_size=200, hidden_size=128, num_heads=heads)
    encoder.start_by_matching()
    tokens = Tokens.pad([[*range(10, 30), *range(29, 9, -1)]], 0, [[0] * 20 + [1] * 20])
    query, key, _ = encoder.layers[0].before(encoder.embed(tokens, torch.arange(40)), None)
    scores = (query[:, -1] @ key[:, -1].T).fill_diagonal_(-torch.inf)
    assert (scores.argmax(1) == torch.arange(39, -1, -1)).float().mean() > 0.9


def test_pairs_keep_their_length_and_say_which_tokens_have_a_twin():
    task = task_for("mlm", TOKENIZER, 64, pack=True, attend_across=False, matching=0.5)
    (example,) = task.prepare([Row.of(" ".join(WORDS[n : n + 18])) for n in (0, 50, 100)])
    drawn = [task.draw(example, np.random.default_rng(seed), True, 0) for seed in range(200)]
    tokens, targets, *_ = task.collate(drawn)
    assert set(tokens.lengths) == {20}
    assert tokens.segments.amax(1).double().mean() == pytest.approx(0.5, abs=0.06)
    rows, columns = targets["paired"] // 20, targets["paired"] % 20
    is_equal = tokens.ids[rows] == tokens.ids[rows, columns, None]
    is_other = tokens.segments[rows] != tokens.segments[rows, columns, None]
    assert torch.equal((is_equal & is_other).any(1), targets["matches"].bool())
    assert 0.25 < targets["matches"].double().mean() < 0.5
    held_out = task.collate([task.draw(example, np.random.default_rng(0), False, 1)])
    assert not held_out.tokens.segments.any()


@pytest.mark.parametrize(
    ("encoder", "share"),
    [("bert", 0.05), ("electra", 0.05), ("roberta", 0), ("distilbert", 0), ("modernbert", 0)],
)
def test_a_new_bert_learns_matching_unasked_and_saves_nothing_of_it(encoder, share, corpora):
    run = plait.train([*QUICK, f"encoder={encoder}", *corpora["mlm"], "trainer.max_steps=2"])
    model = plait.load(run.run_dir).model
    assert model.task.config.matching == share
    assert not any("matcher" in key for key in model.state_dict())
    assert "matching_loss" not in run.metrics["validation"]


def test_the_mask_rate_moves_over_the_run_in_training_alone():
    task = task_for("mlm", TOKENIZER, 202, mask_probability=0.4, final_mask_probability=0.1)
    (example,) = task.prepare([Row.of(" ".join(WORDS))])

    def rate(training, progress):
        drawn = [
            task.draw(example, np.random.default_rng(n), training, progress) for n in range(99)
        ]
        return np.mean([len(each["columns"]) / 200 for each in drawn])

    found = [rate(True, 0), rate(True, 0.5), rate(True, 1), rate(False, 1)]
    assert found == pytest.approx([0.4, 0.25, 0.1, 0.15], abs=0.01)


def test_the_speedrun_at_a_tiny_length_exports(corpora, cli):
    run = plait.train(
        ["experiment=speedrun", *corpora["mlm"], "batch_tokens=256", "trainer.max_tokens=512"]
    )
    assert run.metrics["step"] == 2
    assert cli("export", run.run_dir, "exported").status == 0
