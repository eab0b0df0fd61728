import json
import random
from pathlib import Path

import pytest

import plait
from helpers import sentences, train, write

HEADER = "query-id\tcorpus-id\tscore\n"


@pytest.fixture
def beir():
    """Its ids are numbers, shared by queries and documents. Query 11 has nothing relevant."""
    generator = random.Random(0)
    texts = list(dict.fromkeys(" ".join(words) for words, _ in sentences(90)))
    documents = [
        {"_id": n, "title": "old" * (n % 2), "text": each} for n, each in enumerate(texts[12:])
    ]
    write("beir/corpus.jsonl", "\n".join(map(json.dumps, documents)))
    queries = [{"_id": str(n), "text": each} for n, each in enumerate(texts[:12])]
    write("beir/queries.jsonl", "\n".join(map(json.dumps, queries)))
    judged = [
        (query, document, generator.randrange(3) if query < 11 else 0)
        for query in range(12)
        for document in generator.sample(range(50), 3 * query + 3)
    ]
    write("beir/qrels/test.tsv", HEADER + "".join(f"{q}\t{d}\t{n}\n" for q, d, n in judged))
    return queries, documents, judged


def test_the_scores_are_those_of_sentence_transformers_evaluator(beir, trained, cli):
    from sentence_transformers import SentenceTransformer  # slow to import
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
    from sklearn.metrics import ndcg_score

    queries, documents, judged = beir
    prefixes = "task.query_prefix=the old ", "task.document_prefix=a: "
    folder = trained("bert", "embedding", *prefixes).run_dir
    assert cli("export", folder, "exported").status == 0
    corpus = {str(n["_id"]): f"{n['title']} {n['text']}".strip() for n in documents}
    relevant = {str(n): {str(d) for q, d, grade in judged if q == n and grade} for n in range(12)}
    asked = {each["_id"]: each["text"] for each in queries}
    peer = SentenceTransformer("exported", device="cpu")
    theirs = InformationRetrievalEvaluator(asked, corpus, relevant)(peer)
    for model in (folder, "exported"):
        (ours,) = cli("evaluate", model, "data.test=beir", "--no-report").lines
        for name in ("ndcg", "recall", "mrr"):
            assert ours[name] == pytest.approx(theirs[f"cosine_{name}@10"], abs=1e-6)
    assert (ours["queries"], ours["documents"]) == (sum(map(bool, relevant.values())), len(corpus))

    answered = [int(name) for name, own in relevant.items() if own]
    grades = {(query, document): grade for query, document, grade in judged}
    grades = [[grades.get((query, n), 0) for n in range(len(corpus))] for query in answered]
    ours_too = plait.load(folder)
    products = (
        ours_too.embed([asked[str(n)] for n in answered], "query")
        @ ours_too.embed(corpus.values(), "document").T
    )
    assert ours["graded_ndcg"] == pytest.approx(ndcg_score(grades, products, k=10))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("3\tnowhere\t1", ["test.tsv, line 3", "document nowhere is not in corpus.jsonl"]),
        ("nobody\t3\t1", ["test.tsv, line 3", "query nobody is not in queries.jsonl"]),
        ("3 0 4 1", ["test.tsv, line 3", "tabs"]),
    ],
)
@pytest.mark.usefixtures("beir")
def test_a_bad_judgement_is_refused_with_its_line(line, words, trained, cli):
    write("beir/qrels/test.tsv", f"{HEADER}0\t1\t1\n{line}\n")
    assert cli("evaluate", trained("bert", "embedding").run_dir, "data.test=beir").refuses(*words)


def test_each_split_takes_its_own_judgements_and_training_never_the_tests(beir, cli):
    assert cli("data", "task=embedding", "data.train=beir").refuses("no single file for train")
    Path("beir/qrels/test.tsv").rename("beir/qrels/train.tsv")
    rows = cli("data", "task=embedding", "data.train=beir").lines
    answered = {query for query, _, grade in beir[2] if grade}
    assert len(rows) == sum(grade > 0 for *_, grade in beir[2])
    negatives = sum(len(row["negative"]) for row in rows)
    assert negatives == sum(not grade and query in answered for query, _, grade in beir[2])
    write("beir/qrels/dev.tsv", "\ufeff0\t1\t1\r\n0\t2\t0\r\n")
    data = "encoder=bert", "data.train=beir", "data.validation=beir", "trainer.max_steps=2"
    scores = train("task=embedding", *data).metrics["validation"]
    assert (scores["queries"], scores["documents"] > 70) == (1, True)
    assert train("task=reranking", *data).metrics["validation"]["rows"] == 2
    both = "data.train=beir", "data.test=beir/qrels/train.tsv"
    assert cli("data", "task=embedding", *both).refuses("data.train includes rows")
