import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import plait
from helpers import SEARCH_TASKS, TASKS, assert_same, sentences, train, untrained_model, write
from plait.checks.encoder import perturbed
from plait.interop.onnx_graph import check_graph, write_graph

PREDICTING = [task for task in TASKS + SEARCH_TASKS if task not in ("lm", "embedding")]
ENCODERS = [
    *(
        ["bert"],
        ["bert", "encoder.pooler=normed_mean"],
        ["roberta"],
        ["xlm_roberta"],
        ["camembert"],
    ),
    *(["distilbert"], ["electra", "encoder.embedding_size=16"], ["mpnet"]),
    *(["mpnet", "encoder.pooler=normed_mean"], ["modernbert", "encoder.local_window=8"]),
    *(["basic_rnn"], ["basic_rnn", "encoder.activation=relu", "encoder.pooler=mean"]),
    *(["lstm", "encoder.num_layers=2"], ["gru"]),
    *(["transformers"], ["transformers", "encoder.model_type=albert"]),
]
# One is far longer than any row of training, and one has no word at all.
TEXTS = [*(" ".join(words) for words, _ in sentences(40, 7)), "the old cat, " * 30, "", "Soup!"]


def graph_differs_by(encoder, task, *overrides):
    model = untrained_model(encoder, task, "encoder.hidden_size=32", *overrides)
    model.encoder = perturbed(model.encoder)
    write_graph(model.eval(), Path("model.onnx"))
    return check_graph(model, Path("model.onnx"))


@pytest.mark.parametrize("task", ["classification", "mlm", "embedding"])
@pytest.mark.parametrize("case", ENCODERS, ids=" ".join)
def test_every_encoders_graph_takes_any_shape(case, task):
    settings = [each for each in case[1:] if task != "embedding" or "pooler" not in each]
    assert graph_differs_by(case[0], task, *settings) < 1e-4


@pytest.mark.parametrize("pooling", plait.POOLINGS)
def test_every_pooling_is_in_the_graph(pooling):
    assert graph_differs_by("bert", "embedding", f"task.pooling={pooling}") < 1e-4


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    from plait.cli.main import main

    folders = {}

    def get(*case):
        if case not in folders:
            folders[case] = tmp_path_factory.mktemp("onnx")
            main(["export", str(trained(*case).run_dir), str(folders[case]), "--format=onnx"])
        return folders[case]

    return get


def inputs_for(task):
    if task in ("regression", "question_answering", "reranking"):
        return [("which animal", text) for text in TEXTS]
    return [f"{text} [MASK] is" for text in TEXTS] if task == "mlm" else TEXTS


@pytest.mark.parametrize(
    "case",
    [
        *(("bert", task) for task in PREDICTING),
        ("lstm", "question_answering"),
        ("basic_rnn", "token_classification"),
        ("modernbert", "multi_label"),
        ("bert", "token_classification", "task.crf=true"),
    ],
    ids=" ".join,
)
def test_a_folder_predicts_and_scores_as_its_model_does(case, trained, exported, corpora, cli):
    run, folder, inputs = trained(*case), exported(*case), inputs_for(case[1])
    assert_same(plait.load(folder, batch_size=5).predict(inputs), plait.load(run).predict(inputs))
    rows = corpora[case[1]][2].replace("validation=", "test=")
    (scores,) = cli("evaluate", folder, rows, "--no-report").lines
    numbers = {key: n for key, n in scores.items() if isinstance(n, float)}
    assert numbers == pytest.approx(
        {key: run.metrics["validation"][key] for key in numbers}, 1e-4, 1e-4
    )


@pytest.mark.parametrize("encoder", ["lstm", "bert"])
def test_a_causal_encoder_exports_under_another_task(encoder, trained, corpora, cli):
    first = trained(encoder, "lm").run_dir
    assert cli("export", first, "out", "--format=onnx").refuses("lm has no pipeline")
    run = train("encoder=pretrained", f"encoder.path={first}", *corpora["classification"])
    assert cli("export", run.run_dir, "out", "--format=onnx").status == 0
    assert_same(plait.load("out").predict(TEXTS), plait.load(run).predict(TEXTS))


def test_an_embedder_keeps_its_prefixes(trained, exported, corpora, cli):
    case = "bert", "embedding", "task.query_prefix=the old ", "task.document_prefix=a: "
    run, folder = trained(*case), exported(*case)
    for role in ("query", "document"):
        ours, theirs = (plait.load(each).embed(TEXTS, role, 8) for each in (run, folder))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert cli("encode", folder, "cat").refuses("--role")
    scores = plait.evaluate(folder, corpora["embedding"][2].partition("=")[2])
    assert scores["ndcg"] == run.metrics["validation"]["ndcg"]


def test_using_a_folder_imports_no_torch(trained, exported):
    write("a.csv", "id,body\n1,the cat\n2,old soup\n")
    folders = {task: str(exported("bert", task)) for task in PREDICTING}
    script = f"""
import sys
for name in ("torch", "transformers", "datasets", "pyarrow", "scipy", "pandas", "onnx"):
    sys.modules[name] = None
import plait
from plait.cli.main import main
for task, folder in {folders!r}.items():
    model = plait.load(folder)
    assert model.predict([("a", "cat") if model.pairs else "a [MASK]"])[0]
folder = {folders["classification"]!r}
main(["encode", folder, "--input=a.csv", "data.text=body", "--output=a.npy"])
main(["predict", folder, "--input=a.csv", "data.text=body", "--keep=id", "--top-k=2"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    model, texts = plait.load(trained("bert", "classification")), ["the cat", "old soup"]
    expected = [
        {"id": n} | each for n, each in zip("12", model.predict(texts, top_k=2), strict=True)
    ]
    assert_same(list(map(json.loads, done.stdout.splitlines())), expected)
    np.testing.assert_allclose(np.load("a.npy"), model.embed(texts), atol=1e-4)


def test_a_graph_that_kept_the_traced_shape_is_not_written(register, corpora, cli):
    class Counting(plait.Encoder):
        def __init__(self, config, spec):
            super().__init__()
            self.embedding, self.hidden_size = nn.Embedding(spec.vocab_size, 8), 8

        def forward(self, tokens):
            hidden = self.embedding(tokens.ids) * tokens.mask[..., None]
            return plait.EncoderOutput(
                hidden, hidden.sum(1) / torch.tensor(tokens.lengths)[:, None]
            )

    register(plait.encoders, "counting", Counting)
    run = plait.train(["encoder=counting", *corpora["classification"], "trainer.max_steps=2"])
    assert cli("export", run.run_dir, "out", "--format=onnx").refuses("tokens.lengths")
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    "case", [("bert", "mlm"), ("transformers", "classification"), ("bert", "embedding")]
)
def test_int8_is_smaller_and_says_what_it_scores(case, trained, exported, cli, monkeypatch):
    monkeypatch.setattr("plait.interop.onnx_int8.LEAST_TABLE", 50)
    output = cli("export", trained(*case).run_dir, "out", "--format=onnx", "--int8")
    assert "On 5 rows" in output.err and "in int8" in output.err, output.err
    small, whole = (Path(each, "model.onnx").stat().st_size for each in ("out", exported(*case)))
    assert small < 0.7 * whole
    assert "in int8" in Path("out/README.md").read_text()
    if case[1] != "mlm":
        vectors = [plait.load(each).embed(TEXTS) for each in ("out", exported(*case))]
        assert 0 < np.abs(vectors[0] - vectors[1]).max() < 0.1


def test_int8_is_judged_on_a_model_that_has_not_learned_the_rows(corpora, cli):
    run = train("encoder=bert", *corpora["classification"][:2], "refit=true")
    output = cli("export", run.run_dir, "out", "--format=onnx", "--int8")
    rows, accuracy = (run.metrics["validation"][key] for key in ("rows", "accuracy"))
    verdict = f"For that, on {rows} rows, accuracy is {accuracy:.4f} in float32"
    assert verdict in Path("out/README.md").read_text(), output.err
    output = cli("export", run.run_dir / "scored_model", "other", "--format=onnx", "--int8")
    assert "in int8" in output.err and "has learned" not in output.err


def test_a_clear_loss_in_int8_is_refused(corpora, cli, monkeypatch):
    import onnx

    def spoil(path, examples):
        graph = onnx.load(path)
        for each in graph.graph.initializer:
            if "embedding.weight" in each.name:
                each.raw_data = bytes(len(each.raw_data))
        onnx.save(graph, path)

    run = train("encoder=bert", *corpora["classification"], "trainer.max_steps=60", "optim.lr=3e-3")
    rows = corpora["classification"][1].replace("train=", "test=")
    assert cli("export", run.run_dir, "out", "--int8").refuses("--format onnx")
    monkeypatch.setattr("plait.interop.onnx_int8.quantise", spoil)
    output = cli("export", run.run_dir, "out", "--format=onnx", "--int8", rows)
    assert output.refuses("On 65 rows", "1.0000 in float32", "clear loss")
    assert not Path("out").exists()


def test_a_folder_is_no_model_to_train_or_export(exported, corpora, cli):
    folder = exported("bert", "classification")
    start = "encoder=pretrained", f"encoder.path={folder}"
    assert cli("train", *start, *corpora["classification"]).refuses("is an ONNX folder")
    assert cli("encode", folder, "cat", "--pooler=mean").refuses("fixed on export")
    assert cli("encode", exported("bert", "mlm"), "cat").refuses("pooler")
