"""Embedding models and rerankers, to and from sentence-transformers."""

import json
from pathlib import Path

import pytest
import torch
import transformers

import plait
from helpers import train, write

TEXTS = ["the old cat", "A dog, unbelievably small", "very " * 40 + "soup"]
PAIRS = [("cat", each) for each in TEXTS]


def embedder(folder):
    from sentence_transformers import SentenceTransformer  # slow to import

    return SentenceTransformer(str(folder), device="cpu")


def assert_close(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours), torch.as_tensor(theirs), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "case",
    [
        ["bert", "task.query_prefix=the ", "task.document_prefix=the "],
        ["modernbert", "task.pooling=cls"],
        ["roberta", "tokenizer=bpe"],
        ["mpnet", "task.pooling=max"],
        ["transformers", "encoder.model_type=albert"],
    ],
    ids=str,
)
def test_an_exported_embedder_gives_the_same_vectors(case, trained, cli):
    folder = trained(case[0], "embedding", *case[1:]).run_dir
    assert cli("export", folder, "out").status == 0
    ours = plait.load(folder).embed(TEXTS)
    assert_close(ours, embedder("out").encode(TEXTS))
    assert_close(ours, plait.load("out").embed(TEXTS))
    model = plait.load(folder).model
    assert_close(ours, model(model.tokenize(TEXTS)).pooled_output.detach())
    assert_close(ours.norm(dim=1), torch.ones(3))


def test_a_model_pretrained_here_exports_before_and_after_it_learns_to_search(
    corpora, trained, cli
):
    first = trained("bert", "mlm").run_dir
    assert "head is left out" in cli("export", first, "bare", "--format=sentence_transformers").err
    mean = plait.load(first, pooler="mean").embed(TEXTS)
    assert_close(mean / mean.norm(dim=1, keepdim=True), embedder("bare").encode(TEXTS))

    start = "encoder=pretrained", f"encoder.path={first}"
    run = train(*start, *corpora["embedding"], "task.query_prefix=old ")
    assert cli("export", run.run_dir, "out").status == 0
    ours, theirs = plait.load(run.run_dir), embedder("out")
    assert_close(ours.embed(TEXTS, "query"), theirs.encode_query(TEXTS))
    assert_close(ours.embed(TEXTS, "document"), theirs.encode_document(TEXTS))
    assert "only with --role" in cli("encode", "out", "cat").err

    assert cli("export", run.run_dir, "plain", "--format=transformers").status == 0
    assert not Path("plain/modules.json").exists()
    assert type(transformers.AutoModel.from_pretrained("plain")).__name__ == "BertModel"
    assert cli("export", trained("lstm", "embedding").run_dir, "rnn").refuses("encoder lstm")


def test_fine_tuning_starts_from_a_published_models_own_vectors(corpora, trained, cli):
    source = trained("bert", "embedding", "task.pooling=cls", "task.query_prefix=old ")
    assert cli("export", source.run_dir, "out").status == 0
    run = train("encoder=pretrained", "encoder.path=out", *corpora["embedding"])
    assert plait.load(run.run_dir).model.recipe == plait.load(source.run_dir).model.recipe
    assert run.metrics["validation"]["start_ndcg"] == source.metrics["validation"]["ndcg"]


def test_a_model_that_compares_by_bare_products_goes_on_so(corpora, trained, cli):
    assert cli("export", trained("bert", "embedding").run_dir, "out").status == 0
    write("out/modules.json", json.dumps(json.loads(Path("out/modules.json").read_text())[:2]))
    write("out/config_sentence_transformers.json", '{"similarity_fn_name": "dot"}')
    rows = corpora["embedding"][1].replace("train=", "test=")
    (published,) = cli("evaluate", "out", rows, "--no-report").lines
    write("a.csv", "query,positive\n" + "".join(f"cat {n},the cat {n}\n" for n in range(40)))
    run = train(
        "encoder=pretrained", "encoder.path=out", "task=embedding", "data.train=a.csv", rows
    )
    assert run.metrics["test"]["start_ndcg"] == pytest.approx(published["ndcg"])
    assert cli("export", run.run_dir, "again").status == 0
    assert embedder("again").similarity_fn_name == "dot"
    assert_close(plait.load(run.run_dir).embed(TEXTS), embedder("again").encode(TEXTS))


def test_any_encoder_can_be_scored_as_an_embedder(corpora, trained, cli):
    folder, rows = (
        trained("bert", "mlm").run_dir,
        corpora["embedding"][1].replace("train=", "test="),
    )
    mean, first = (
        cli("evaluate", folder, rows, "task=embedding", *more, "--no-report").lines[0]["ndcg"]
        for more in ([], ["task.pooling=cls"])
    )
    assert mean != first
    assert cli("evaluate", folder, rows, "task=reranking").refuses("no head for task=reranking")


def values(model):
    return [each["value"] for each in plait.load(model).predict(PAIRS)]


@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_an_exported_reranker_gives_the_same_logits(encoder, corpora, trained, cli):
    from sentence_transformers import CrossEncoder

    start = "encoder=pretrained", f"encoder.path={trained(encoder, 'mlm').run_dir}"
    run = train(*start, *corpora["reranking"])
    assert cli("export", run.run_dir, "out", "--format=sentence_transformers").status == 0
    assert_close(values(run.run_dir), CrossEncoder("out", device="cpu").predict(PAIRS))
    assert_close(values(run.run_dir), values("out"))
    assert plait.load("out").model.task.name == "reranking"


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("task", ["reranking", "regression"])
def test_a_published_head_of_one_logit_is_kept(task, is_marked, corpora, trained, cli):
    assert cli("export", trained("bert", "reranking").run_dir, "out").status == 0
    config = json.loads(Path("out/config.json").read_text())
    unmarked = {key: n for key, n in config.items() if not key.startswith(("sbert", "sentence"))}
    write("out/config.json", json.dumps(config if is_marked else unmarked))
    start = "encoder=pretrained", "encoder.path=out", "optim.lr=1e-12", "trainer.max_steps=1"
    kept = values(train(*start, *corpora[task]).run_dir)
    assert kept == pytest.approx(values("out"), abs=1e-3)  # a regressor's are 500 from its centre
    rows = corpora[task][2].replace("validation=", "test=")
    scores = cli("evaluate", "out", f"task={task}", rows, "--no-report").lines[0]
    assert ("ndcg" if task == "reranking" else "pearson") in scores
