import itertools
import re

import numpy as np
import pytest
import torch

import plait
from helpers import ROOT, encoder_for, row_for, task_for, tokenizer_for, train
from plait_plugins.pipelines._tag_sequences import best_tags, entities, rules_kept
from plait_plugins.tasks._crf import crf_loss


def sequence_scores(scores, moves, starts=True, ends=True):
    """The score of every sequence, one by one."""
    return {
        tags: sum(scores[n, tag] for n, tag in enumerate(tags))
        + sum(moves[pair] for pair in itertools.pairwise(tags))
        + starts * moves[-1, tags[0]]
        + ends * moves[tags[-1], -1]
        for tags in itertools.product(range(scores.shape[1]), repeat=len(scores))
    }


def test_the_crfs_loss_and_best_sequence_equal_a_search_of_all_sequences():
    torch.manual_seed(0)
    scores, moves = torch.randn(3, 4, 3, requires_grad=True), torch.randn(4, 4, requires_grad=True)
    tags, lengths, edges = torch.randint(3, (3, 4)), [4, 1, 3], [(1, 1), (0, 1), (1, 0)]
    expected = 0
    for row, length in enumerate(lengths):
        found = sequence_scores(scores[row, :length], moves, *edges[row])
        true = found[tuple(tags[row, :length].tolist())]
        expected += torch.stack(list(found.values())).logsumexp(0) - true
    real = torch.arange(4) < torch.tensor(lengths)[:, None]
    losses = crf_loss(scores, tags, real, torch.tensor(edges), moves), expected
    torch.testing.assert_close(*([n, *torch.autograd.grad(n, (scores, moves))] for n in losses))
    for row in scores.detach():
        found = sequence_scores(row, moves.detach())
        assert tuple(best_tags(row.numpy(), moves.detach().numpy())) == max(found, key=found.get)


SCHEMES = {
    "BIO": "B-X I-X O B-Y B-X B-Y I-Y I-Y",
    "BIOES": "B-X I-X E-X O S-Y S-X B-Y I-Y E-Y",
    "BMES": "B M E S B E",
}


def rewritten(tags, scheme):
    """The same entities, as a scheme writes them."""
    written = ["O"] * len(tags)
    for kind, first, last in entities(tags):
        prefixes = ["B"] + ["M" if scheme == "BMES" else "I"] * (last - first)
        if scheme != "BIO":
            prefixes[-1] = "S" if first == last else "E"
        written[first : last + 1] = [n if scheme == "BMES" else f"{n}-{kind}" for n in prefixes]
    return written


@pytest.mark.parametrize("crf", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_impossible_sequence_is_given_even_across_windows(scheme, crf):
    tags, words = SCHEMES[scheme].split(), [f"w{n}" for n in range(30)]
    labels, encoder = tuple(sorted(set(tags))), encoder_for("bert")
    task = task_for("token_classification", tokenizer_for(words), 6, labels, crf=crf)
    head = task.build_head(encoder).eval()
    rows = [
        row_for(task, text=np.random.default_rng(n).choice(words, n).tolist()) for n in range(20)
    ]

    def are_possible():
        with torch.no_grad():
            found = [each["tags"] for each in task.predict(encoder, head, rows, task.Options())]
        assert len({tag for each in found for tag in each}) > 2
        return all(each == rewritten(each, scheme) for each in found)

    assert not are_possible()
    task.initialise(head, task.prepare([row_for(task, text=words[: len(tags)], label=tags)]), True)
    assert are_possible()


def test_the_rules_are_those_that_training_keeps():
    assert rules_kept([["I-X", "I-X", "B-X", "O", "I-Y"]]) == (False, False)  # IOB1
    assert rules_kept([["B-X", "I-X"]] * 20 + [["O", "I-X"]]) == (True, False)  # one slip
    assert rules_kept([["B-X", "L-X", "U-X"]]) == (True, True)


def test_a_crf_learns_and_is_not_exported(trained, corpora, cli):
    settings = "task.crf=true", "trainer.max_steps=60", "optim.lr=4e-3"
    run = trained("bert", "token_classification", *settings)
    assert run.metrics["validation"]["f1"] == 1
    assert plait.load(run.run_dir).model.head.transitions.abs().max() > 0.01
    start = "encoder=pretrained", f"encoder.path={run.run_dir}", *corpora["token_classification"]
    assert re.search("left behind.*transitions", (train(*start).run_dir / "train.log").read_text())
    assert cli("export", run.run_dir, "out").refuses("transitions")


def test_a_tagger_of_format_version_1_tags_as_it_did():
    model = plait.load(ROOT / "tests/fixtures/version_1/bert_tagging", "cpu")
    found = [each["entities"] for each in model.predict(["in new york now", "in york now"])]
    assert all(0 < each.pop("score") < 1 for own in found for each in own)
    assert found == [
        [{"label": "X", "start": 3, "end": 11, "text": "new york"}],
        [{"label": "X", "start": 3, "end": 7, "text": "york"}],
    ]
    logits = model.model(model.model.tokenize(["in york now"])).logits
    assert [model.model.labels[n] for n in logits[0, 1:-1].argmax(1)] == ["O", "I-X", "O"]
