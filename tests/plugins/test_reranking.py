import math
import random
from pathlib import Path

import pytest
import torch
from sklearn.metrics import ndcg_score

import plait
from helpers import SMALL, STEADY, row_for, task_for, tokenizer_for, train, untrained_model, write

TASK = task_for("reranking", tokenizer_for(["a"]))


def scores_of(judged):
    """Of (query, passage, label, logit)."""
    rows = [
        row_for(TASK, number, query=query, passage=passage, label=str(label))
        for number, (query, passage, label, _) in enumerate(judged)
    ]
    labels, logits = torch.tensor([each[2:] for each in judged], dtype=torch.float32).T
    tensors = {"logits": logits, "labels": labels, "row": torch.arange(len(rows))}
    return TASK.score(untrained_model("bert", "reranking").head, plait.Records(tensors, rows), {})


def test_ndcg_is_scikit_learns_for_each_querys_passages():
    generator = random.Random(0)
    labels = [[2, 0, *generator.choices(range(3), k=12)] for _ in range(5)]
    logits = [[generator.random() for _ in own] for own in labels]
    judged = [(f"q{q}", f"p{n}", labels[q][n], logits[q][n]) for q in range(5) for n in range(14)]
    generator.shuffle(judged)
    assert scores_of(judged)["ndcg"] == pytest.approx(ndcg_score(labels, logits))


def test_a_repeated_passage_counts_once_and_a_query_with_no_choice_not_at_all():
    judged = [("q", "right", 1, 0.5), ("q", "wrong", 0, 0.9), ("q", "right", 1, 0.5)]
    scores = scores_of([*judged, ("none right", "a", 0, 1), ("all right", "a", 1, 1)])
    assert (scores["queries"], scores["mrr"]) == (1, 0.5)
    assert scores["ndcg"] == pytest.approx(1 / math.log2(3))


def test_a_tie_does_not_favour_the_passage_that_the_file_has_first():
    judged = [(f"q{q}", f"p{n}", int(n == 0), 0) for q in range(400) for n in range(2)]
    scores = scores_of(judged)
    assert scores["mrr"] == scores["baseline_mrr"] == pytest.approx(0.75, abs=0.04)


def test_it_learns_and_keeps_each_query_on_one_side(corpora, cli):
    run = train(
        "encoder=bert", *corpora["reranking"][:2], "trainer.max_steps=300", "optim.lr=3e-3", STEADY
    )
    scores = run.metrics["validation"]
    assert scores["rows"] >= 2 * scores["queries"] > 0
    assert scores["ndcg"] == 1 > scores["baseline_ndcg"]
    assert {"start_ndcg", "bm25_ndcg"} <= set(scores)
    unseen = Path(corpora["reranking"][2].partition("=")[2]).read_text().splitlines()[1:]
    for query, positive, negative in (line.split(",") for line in unseen):
        right, wrong = cli("predict", run.run_dir, query, positive, query, negative).lines
        assert right["value"] > wrong["value"]
    header = (run.run_dir / "predictions.csv").read_text("utf-8-sig").splitlines()[0]
    assert header == "query,passage,label,predicted_value"


@pytest.mark.parametrize(
    ("label", "words"), [(lambda n: 1, "no usable pair"), (lambda n: n % 2, "nothing to rank")]
)
def test_data_with_nothing_to_rank_is_refused(label, words, cli):
    write(
        "a.csv", "query,passage,label\n" + "".join(f"q {n},p {n},{label(n)}\n" for n in range(40))
    )
    assert cli("train", *SMALL, "encoder=bert", "task=reranking", "data.train=a.csv").refuses(words)
