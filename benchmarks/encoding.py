"""`plait encode` beside sentence-transformers' `encode`, on the same texts, taking turns.

Plait's time is the whole command's but for its imports: it loads the model, reads the file and
prints JSON. The peer's is that of one call, on a list. Neither uses oneDNN.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 2
MOST_PAIRS = {"BERT-Tiny": 8000, "MiniLM": 1500}


def compare_encoding(name: str, model: str, pairs: Path, scratch: Path) -> None:
    """Prints rows of the throughput table. The texts are the pairs' queries and documents."""
    import plait
    from plait.interop.exporting import export_model
    from plait.sources.decoding import lines

    rows = [json.loads(line) for line in lines(pairs, "utf-8")][: MOST_PAIRS[name]]
    texts = list(dict.fromkeys(row[side] for row in rows for side in ("query", "positive")))
    path, folder = scratch / "texts.jsonl", scratch / name
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    opened = plait.load(model, "cpu", max_length=256).model
    export_model(opened, folder, "sentence_transformers", card="")
    tokens = sum(opened.tokenize(texts).lengths)
    seconds = dict.fromkeys(("Plait", "peer"), 0.0)
    for _ in range(ROUNDS):
        for side in seconds:
            command = [sys.executable, __file__, side, str(folder), str(path)]
            seconds[side] += float(subprocess.run(command, check=True, capture_output=True).stdout)
    speeds = {side: ROUNDS * tokens / each for side, each in seconds.items()}
    ratio = speeds["Plait"] / speeds["peer"]
    print(f"| {name} encode | Plait, MKL only | {speeds['Plait']:,.0f} | | {ratio:.2f}× the peer |")
    print(f"| | peer | {speeds['peer']:,.0f} | | |", flush=True)


def time_plait(model: str, path: str) -> float:
    from plait.cli.main import main
    from plait.nn import products

    products.PREFER_ONEDNN = False
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        main(["encode", model, "warm up", "--device=cpu"])
        started = time.perf_counter()
        main(["encode", model, "--input", path, "--device=cpu"])
    return time.perf_counter() - started


def time_peer(model: str, path: str) -> float:
    from sentence_transformers import SentenceTransformer

    texts = [json.loads(line)["text"] for line in Path(path).read_text().splitlines()]
    peer = SentenceTransformer(model, device="cpu")
    peer.encode(["warm up"])
    started = time.perf_counter()
    peer.encode(texts)
    return time.perf_counter() - started


if __name__ == "__main__":
    print({"Plait": time_plait, "peer": time_peer}[sys.argv[1]](*sys.argv[2:]))
