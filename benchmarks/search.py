"""How well embedding models and rerankers search, beside sentence-transformers.

Each run has one core. DATA holds squad_search/ (JSON lines of a query and its paragraph) and
dbpedia_slice/ (in BEIR's layout).
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

import plait
from plait.sources.decoding import lines
from plait_plugins.tasks._ranking import Bm25

TINY, MINILM = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
AS_THE_PEER = "optim.lr=3e-4", "trainer.max_epochs=1", "data.max_length=256", "encoder.dropout=0.1"
WRONG_PASSAGES = 3
SCRATCH = tempfile.TemporaryDirectory()


def records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in lines(path, "utf-8")]


def command(*arguments: object) -> str:
    words = [sys.executable, "-m", "plait", *map(str, arguments)]
    done = subprocess.run(
        words, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def train(name: str, model: str, *settings: str) -> Path:
    """Prints its test nDCG beside the start's and BM25's."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    command("train", "encoder=pretrained", f"encoder.path={model}", *settings, f"run_dir={folder}")
    metrics = json.loads((folder / "metrics.json").read_text())
    scores = [f"{100 * metrics['test'][each + 'ndcg']:.1f}" for each in ("", "start_", "bm25_")]
    print(f"| {name} | {' | '.join(scores)} |", flush=True)
    return folder


def squad(data: Path) -> list[str]:
    train, dev = (data / "squad_search" / f"{name}.jsonl.gz" for name in ("train", "dev"))
    return ["task=embedding", f"data.train={train}", f"data.test={dev}"]


def peer_ndcg(
    model: Any, queries: dict[str, str], corpus: dict[str, str], relevant: dict[str, set[str]]
) -> float:
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    return InformationRetrievalEvaluator(queries, corpus, relevant)(model)["cosine_ndcg@10"]


def peer(data: Path, seed: int) -> None:
    import datasets
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    pairs, dev = (records(data / "squad_search" / f"{n}.jsonl.gz") for n in ("train", "dev"))
    model = library.SentenceTransformer(TINY, device="cpu")
    model.max_seq_length = 256
    arguments = library.SentenceTransformerTrainingArguments(
        SCRATCH.name,
        learning_rate=3e-4,
        num_train_epochs=1,
        per_device_train_batch_size=32,
        warmup_steps=0.1,
        weight_decay=0.01,
        batch_sampler="no_duplicates",
        save_strategy="no",
        disable_tqdm=True,
        seed=seed,
    )
    loss, rows = MultipleNegativesRankingLoss(model), datasets.Dataset.from_list(pairs)
    library.SentenceTransformerTrainer(model, arguments, rows, loss=loss).train()
    queries = {str(number): each["query"] for number, each in enumerate(dev)}
    relevant = {str(number): {each["positive"]} for number, each in enumerate(dev)}
    ndcg = peer_ndcg(model, queries, {n["positive"]: n["positive"] for n in dev}, relevant)
    print(f"| BERT-Tiny, sentence-transformers | {100 * ndcg:.1f} | | |")


def tiny(data: Path, seed: int) -> None:
    train("BERT-Tiny, the peer's settings", TINY, *squad(data), *AS_THE_PEER, f"seed={seed}")
    train("BERT-Tiny, no settings", TINY, *squad(data), f"seed={seed}")


def minilm(data: Path, seed: int) -> None:
    from sentence_transformers import SentenceTransformer

    folder = train("MiniLM, no settings", MINILM, *squad(data), f"seed={seed}")
    command("export", folder, folder / "exported")
    texts = [each["text"] for each in records(data / "dbpedia_slice" / "corpus.jsonl")[:200]]
    theirs = SentenceTransformer(str(folder / "exported"), device="cpu").encode(texts)
    difference = (plait.load(folder, "cpu").embed(texts) - torch.tensor(theirs)).abs().max()
    print(f"Its export's vectors of 200 DBpedia texts differ by at most {difference:.1e}.")


def dbpedia(data: Path, seed: int) -> None:
    from sentence_transformers import SentenceTransformer

    folder, relevant = data / "dbpedia_slice", defaultdict(set)
    ours = json.loads(command("evaluate", MINILM, f"data.test={folder}", "--no-report"))
    queries = {each["_id"]: each["text"] for each in records(folder / "queries.jsonl")}
    corpus = {n["_id"]: f"{n['title']} {n['text']}" for n in records(folder / "corpus.jsonl")}
    for row in csv.DictReader(lines(folder / "qrels" / "test.tsv", "utf-8"), delimiter="\t"):
        if int(row["score"]) > 0:
            relevant[row["query-id"]].add(row["corpus-id"])
    theirs = peer_ndcg(SentenceTransformer(MINILM, device="cpu"), queries, corpus, relevant)
    print(
        f"MiniLM's nDCG on DBpedia: {ours['ndcg']:.6f}, and by the peer's evaluator {theirs:.6f}."
    )


def with_wrong_passages(data: Path, split: str, stride: int) -> Path:
    """Every so many queries, each with the wrong paragraphs that BM25 likes best."""
    pairs = records(data / "squad_search" / f"{split}.jsonl.gz")
    passages = list(dict.fromkeys(each["positive"] for each in pairs))
    index, path = Bm25(passages), Path(SCRATCH.name, f"{split}.jsonl")
    with path.open("w") as file:
        for pair in pairs[::stride]:
            best = (passages[n] for n in index.scores(pair["query"]).topk(WRONG_PASSAGES + 1)[1])
            wrong = [each for each in best if each != pair["positive"]][:WRONG_PASSAGES]
            print(json.dumps(pair | {"negative": wrong}), file=file)
    return path


def reranking(data: Path, seed: int) -> None:
    test = f"data.test={with_wrong_passages(data, 'dev', 8)}"
    for name, model, stride in (("BERT-Tiny", TINY, 4), ("ms-marco-MiniLM", RERANKER, 16)):
        rows = f"data.train={with_wrong_passages(data, 'train', stride)}"
        train(f"{name}, reranking", model, "task=reranking", rows, test, f"seed={seed}")


PARTS = {each.__name__: each for each in (peer, tiny, minilm, dbpedia, reranking)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Run | nDCG | Start | BM25 |\n|---|--:|--:|--:|", flush=True)
    with SCRATCH:
        for part in options.only:
            PARTS[part](options.data, options.seed)
