import json
import math
import random

import pytest
import torch
import torch.nn.functional as F

import plait
from helpers import (
    SMALL,
    STEADY,
    assert_same_weights,
    row_for,
    task_for,
    tokenizer_for,
    train,
    write,
)
from meddlers import meddle
from plait.config.compose import Request, compose
from plait.errors import RunFailed
from plait.run.planning import make_plan
from plait_plugins.tasks import _ranking
from plait_plugins.tasks._companions import hard_negatives

WORDS = [f"w{number}" for number in range(60)]
TOKENIZER = tokenizer_for([*WORDS, "q d Q"], lowercase=False)


def step(records, **options):
    """The task, a step of these rows, and the text of each of its sequences."""
    task = task_for("embedding", TOKENIZER, **options)
    rows = [row_for(task, number, **values) for number, values in enumerate(records)]
    batch = task.collate(list(task.prepare(rows)))
    texts = [
        TOKENIZER.decode(ids[mask][1:-1].tolist())
        for ids, mask in zip(*batch.tokens[:2], strict=True)
    ]
    return task, batch, texts


def negatives_of(records, **options):
    _, batch, texts = step(records, **options)
    targets = batch.targets
    documents = [texts[place] for place in targets["documents"]]
    return [
        {text for n, text in enumerate(documents) if not masked[n] and n != right}
        for masked, right in zip(targets["masked"], targets["right"], strict=True)
    ]


def pairs(*lines):
    return [
        {"query": query, "positive": positive, "negative": negatives}
        for query, positive, *negatives in map(str.split, lines)
    ]


def test_the_loss_is_the_cross_entropy_over_all_the_steps_documents():
    task, batch, texts = step(pairs("w0 w1 w2 w3", "w4 w5"), widths=[2])
    vectors = torch.randn(len(texts), 6)

    def plain(width):
        unit = dict(zip(texts, F.normalize(vectors[:, :width], dim=1), strict=True))
        logits = torch.tensor(
            [[unit[q] @ unit[d] for d in ("w1", "w5", "w2", "w3")] for q in ("w0", "w4")]
        )
        return F.cross_entropy(logits * 20, torch.arange(2), reduction="sum")

    loss = task.loss(None, vectors, batch).losses["ranking"]
    torch.testing.assert_close(loss, (plain(2) + plain(6)) / 2)
    assert batch.counts == {"ranking": 2}


def test_scored_pairs_get_cosent():
    scores = ["1", "3", "3", "0.5"]
    rows = [
        {"text": f"w{n}", "text_pair": f"w1{n}", "score": each} for n, each in enumerate(scores)
    ]
    task, batch, texts = step(rows)
    vectors = F.normalize(torch.randn(len(texts), 6), dim=1)
    unit = dict(zip(texts, vectors, strict=True))
    judged = [(float(n["score"]), float(unit[n["text"]] @ unit[n["text_pair"]])) for n in rows]
    terms = [math.exp(20 * (a - b)) for low, a in judged for high, b in judged if low < high]
    loss = task.loss(None, vectors, batch).losses["ranking"] / batch.counts["ranking"]
    assert loss.item() == pytest.approx(math.log(1 + sum(terms)), rel=1e-5)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["w0 w1", "w2 w1", "w3 w4"], [{"w4"}, {"w4"}, {"w1"}]),  # a shared positive
        (["w0 w1", "w0 w2", "w3 w4"], [{"w4"}, {"w4"}, {"w1", "w2"}]),  # a shared query
        (
            ["w0 w1", "w2 w0", "w3 w4"],
            [{"w4"}, {"w1", "w4"}, {"w1", "w0"}],
        ),  # a query as a positive
        (["w0 w1", "w2 w3 w1 w0"], [{"w3"}, {"w1", "w0"}]),  # another row's hard negatives
        (["w0 w1", "w2 w0", "w3 w2"], [set(), {"w1"}, {"w1", "w0"}]),  # a pair the other way round
        (["w0 q", "w2 Q", "w3 w4"], [{"w4"}, {"w4"}, {"q", "Q"}]),  # a copy in another case
    ],
)
def test_nothing_that_is_right_for_a_query_is_its_negative(lines, expected):
    assert negatives_of(pairs(*lines)) == expected
    prefixed = negatives_of(pairs(*lines), query_prefix="q ", document_prefix="d ")
    assert prefixed == [{f"d {text}" for text in each} for each in expected]


def test_texts_of_one_label_are_not_each_others_negatives():
    rows = [{"text": f"w{n}", "label": label} for n, label in enumerate("aaabbc")]
    assert negatives_of(rows) == [{"w3", "w4", "w5"}] * 3 + [{"w0", "w1", "w2", "w5"}] * 2


def test_a_text_that_stands_twice_is_encoded_once():
    _, _, texts = step(pairs("w0 w1 w2", "w0 w2", "w2 w1"))
    assert sorted(texts) == ["w0", "w1", "w2"]


def write_pairs(name="pairs.csv", documents=40, each=3):
    """A document is eight words, and each of its queries two of them."""
    generator = random.Random(name)
    texts = [generator.sample(WORDS, 8) for _ in range(documents)]
    lines = [
        f"{' '.join(generator.sample(n, 2))},{' '.join(n)}\n" for n in texts for _ in range(each)
    ]
    return write(name, "query,positive\n" + "".join(lines))


def planned(*overrides):
    return make_plan(compose(Request([*SMALL, "encoder=bert", "task=embedding", *overrides])))


def test_the_hold_out_keeps_a_documents_queries_together(capsys):
    records = [{"query": f"q {n}", "pos": [f"w{n}", f"w{n + 1}"]} for n in range(50)]  # one chain
    write("a.jsonl", "\n".join(map(json.dumps, records)))
    splits = planned("data.train=a.jsonl").corpus.splits
    trained, held = ({row.positive for row in splits[name]} for name in ("train", "validation"))
    assert held
    assert not trained & held
    assert "a held-out query may be trained on too" in capsys.readouterr().err


def test_it_keeps_a_querys_documents_together_too():
    records = [{"query": f"q {n}", "pos": [f"d {n // 2}", f"w{n}", f"Q {n}"]} for n in range(60)]
    write("a.jsonl", "\n".join(map(json.dumps, records)))
    splits = planned("data.train=a.jsonl").corpus.splits
    trained, held = (
        {n for row in splits[name] for n in row.texts} for name in ("train", "validation")
    )
    assert splits["validation"].rows == 18
    assert not trained & held


def test_a_querys_positive_in_another_step_is_not_its_negative():
    task = task_for("embedding", TOKENIZER)
    records = pairs("w0 w1", "w2 w3", "w4 w5", "w0 w3")
    examples = list(task.prepare([row_for(task, n, **each) for n, each in enumerate(records)]))
    task.initialise(None, examples, True)
    batch = task.collate([task.draw(each, None, True, 0) for each in examples[:3]])
    assert batch.targets["masked"].nonzero().tolist() == [[0, 1]]


def test_a_labelled_text_comes_with_another_of_its_label_though_the_step_has_none():
    lines = [f"w{label} w{n},{label}\n" for label in range(50) for n in range(3)]
    write("a.csv", "text,label\n" + "".join(lines))
    plan = planned("data.train=a.csv", "data.holdout=0.02", "batch_size=2")
    for example in (each for number in range(20) for each in plan.batches[number].examples):
        assert example["companions"]
        for other in example["companions"]:
            assert (other["label"], other["key"] != example["key"]) == (example["label"], True)


def test_mining_takes_the_nearest_documents_but_not_those_about_as_near_as_a_true_one():
    task = task_for("embedding", TOKENIZER)
    # The first query has two positives. Each document is at this many degrees from it.
    angles = {"w1": 10, "w2": 30, "w3": 5, "w4": 30.5, "w5": 50, "w6": 70, "w7": 90}
    asked = ["w0", "w0", *WORDS[10:15]]
    rows = [row_for(task, n, query=asked[n], positive=each) for n, each in enumerate(angles)]
    turns = torch.tensor([[0, each] for each in angles.values()]).flatten().deg2rad()
    vectors = torch.stack([turns.cos(), turns.sin()], 1)
    records = plait.Records({"vector": vectors, "row": torch.arange(14) // 2}, rows)
    assert hard_negatives(records, 2, 0.05)[:2].tolist() == [[4, 5], [4, 5]]
    assert hard_negatives(records, 2, 0.0)[0].tolist() == [3, 4]
    assert hard_negatives(records, 2, 0.05)[5:].tolist() == [[6, -1], [-1, -1]]


def test_a_resumed_run_keeps_the_negatives_that_its_starting_model_mined():
    settings = ["encoder=bert", "task=embedding", f"data.train={write_pairs()}"]
    unbroken = train(*settings, "task.mine=2")
    with pytest.raises(RunFailed, match="resume=run"):
        train(*settings, "task.mine=2", "run_dir=run", *meddle("Terminate", step=5))
    resumed = plait.train(["resume=run"])
    assert_same_weights("run", unbroken.run_dir)
    assert resumed.metrics["validation"] == unbroken.metrics["validation"]
    assert unbroken.metrics["train"]["tokens"] > 1.5 * train(*settings).metrics["train"]["tokens"]


def test_a_search_in_blocks_finds_what_one_product_does(monkeypatch):
    monkeypatch.setattr(_ranking, "QUERY_BLOCK", 4)
    monkeypatch.setattr(_ranking, "DOCUMENT_BLOCK", 7)
    queries, documents = torch.randn(10, 5), torch.randn(30, 5)
    expected = (queries @ documents.T).topk(11).indices
    assert torch.equal(_ranking.nearest(queries, documents, 11), expected)


def test_bm25_is_lucenes_formula_and_reads_chinese():
    index = _ranking.Bm25(["A cat, a CAT", "dog", "北京大学", "!"])
    # 4, 1, 7 and 1 terms. One of the four documents has the word, twice.
    expected = math.log(1 + 3.5 / 1.5) * 2 / (2 + 1.5 * (0.25 + 0.75 * 4 / 3.25))
    assert index.scores("cat?").tolist() == pytest.approx([expected, 0, 0, 0])
    assert index.scores("大学").argmax() == 2
    assert not index.scores("?").any()


def test_it_learns_to_search_and_stands_beside_its_start_and_bm25(capsys):
    data = f"data.train={write_pairs(documents=300)}", f"data.test={write_pairs('test.csv')}"
    run = train(
        "encoder=bert",
        "task=embedding",
        *data,
        "trainer.max_steps=150",
        "optim.lr=5e-3",
        "task.widths=[16]",
        STEADY,
    )
    scores = run.metrics["test"]
    assert scores["ndcg"] > scores["start_ndcg"] + 0.1
    assert scores["ndcg"] > scores["ndcg_16"] > 0.3
    assert scores["bm25_recall"] == 1
    assert scores["documents"] == 40
    assert "BM25 " in capsys.readouterr().out
    assert "Queries that fare worst" in (run.run_dir / "report.html").read_text()


def test_a_run_that_only_does_harm_leaves_its_starting_model(capsys):
    data = "task=embedding", f"data.train={write_pairs(documents=200)}"
    first = train("encoder=bert", *data, "trainer.max_steps=100", "optim.lr=5e-3")
    start = "encoder=pretrained", f"encoder.path={first.run_dir}"
    run = train(*start, *data, "optim.lr=0.05", "trainer.max_steps=3", "refit=true")
    scores = run.metrics["validation"]
    assert run.metrics["best_step"] == 0
    assert scores["ndcg"] == scores["start_ndcg"] > run.metrics["validation_last"]["ndcg"]
    assert "No step beat the starting model" in capsys.readouterr().out
    assert torch.equal(*(plait.load(each.run_dir).embed(WORDS) for each in (first, run)))


def test_the_validation_data_chooses_the_metric(corpora):
    scored = corpora["regression"][2]
    run = train("encoder=bert", "task=embedding", corpora["embedding"][1], scored)
    assert "monitor: spearman" in (run.run_dir / "config.yaml").read_text()
    assert -1 <= run.metrics["validation"]["start_spearman"] <= 1
    run = train(
        "encoder=bert", "task=embedding", corpora["regression"][1], corpora["classification"][2]
    )
    assert run.metrics["validation"]["queries"] == 5


@pytest.mark.parametrize(
    ("lines", "settings", "words"),
    [
        (None, ["batch_size=1"], ["batch_size=1", "too small to hold a negative"]),
        (None, ["task.widths=[64]"], ["task.widths", "32"]),
        (None, ["encoder.pooler=cls"], ["task.pooling"]),
        (None, ["task.mine=1", "data.streaming=true"], ["data.streaming"]),
        (None, ["monitor=spearman"], ["monitor=spearman"]),
        (["query,positive", *(f"w{n},W{n}" for n in range(30))], [], ["no usable pair", "copy"]),
        (["text,label", *(f"w{n},{n}" for n in range(30))], [], ["no usable pair", "two labels"]),
        (["text1,text2,score", *(f"w{n},w0,1" for n in range(30))], [], ["different scores"]),
        (["query,positive", "w0,w1", "w2,w3", "w4,w5"], [], ["two documents", "data.holdout"]),
        (["text,label", *(f"w{n},{n % 2}" for n in range(30))], ["task.mine=1"], ["task.mine"]),
    ],
)
def test_a_run_that_could_learn_or_show_nothing_is_refused(lines, settings, words, cli):
    path = write("a.csv", "\n".join(lines)) if lines else write_pairs()
    common = *SMALL, "encoder=bert", "task=embedding", "trainer.max_steps=2"
    assert cli("train", *common, f"data.train={path}", *settings).refuses(*words)


def test_prefixes_are_saved_and_a_text_must_say_which_it_takes(corpora, trained, cli):
    prefixes = "task.query_prefix=the old ", "task.document_prefix=a: "
    folder = trained("bert", "embedding", *prefixes).run_dir
    model = plait.load(folder)
    ids = model.model.tokenize(["cat"], role="query").ids[0, 1:-1].tolist()
    assert model.model.tokenizer.decode(ids) == "the old cat"
    assert cli("encode", folder, "cat").refuses("--role query")
    (line,) = cli("encode", folder, "cat", "--role=document", "--width=8").lines
    whole = model.encode(["cat"], role="document").pooled_output
    torch.testing.assert_close(torch.tensor([line["pooled_output"]]), F.normalize(whole[:, :8]))
    assert cli("predict", folder, "cat").refuses("plait encode")

    run = train("encoder=pretrained", f"encoder.path={folder}", *corpora["embedding"])
    assert plait.load(run.run_dir).model.recipe.document_prefix == "a: "


def test_examples_are_not_shared_by_models_that_differ_only_in_their_saved_prefix(corpora, trained):
    def first_ids(*settings):
        start = (
            "encoder=pretrained",
            f"encoder.path={trained('bert', 'embedding', *settings).run_dir}",
        )
        plan = make_plan(compose(Request([*start, *corpora["embedding"]])))
        return plan.examples["train"].take([0])[0]["ids"]

    prefixed = first_ids("task.query_prefix=the old ", "task.document_prefix=a: ")
    assert prefixed[3:] == first_ids()[1:]


def test_a_causal_encoder_cannot_pool_by_its_first_token(corpora, trained, cli):
    start = "encoder=pretrained", f"encoder.path={trained('bert', 'lm').run_dir}"
    assert cli("train", *start, *corpora["embedding"], "task.pooling=cls").refuses("causal")


def test_encode_asks_which_column_of_a_file_of_pairs_is_meant(trained, cli):
    folder = trained("bert", "embedding").run_dir
    for header in ("query,positive", "query,passage"):
        path = write(
            "a.csv",
            f"{header}\n" + "".join(f"cat {n},the very old cat is here {n}\n" for n in range(4)),
        )
        assert cli("encode", folder, "--input", path).refuses("data.text")
    lines = cli("encode", folder, "--input", path, "data.text=query").lines
    torch.testing.assert_close(
        torch.tensor(lines[0]["pooled_output"]), plait.load(folder).embed("cat 0")[0]
    )
