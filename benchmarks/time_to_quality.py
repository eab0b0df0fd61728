"""What an encoder is worth after experiment=speedrun, and after transformers' classic recipe.

Both have the same text, tokenizer and time. They are scored beside Google's BERT-Tiny: on BLiMP,
and after Plait's fine-tuning with no settings. What is finished in --output is not done again.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from quality import SETS, TINY, run, train

TUNED = {"SST-2": "sst2", "STS-B": "stsb", "WNUT-17": "wnut17"}


def kept(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def speedrun(data: Path, folder: Path, overrides: list[str]) -> dict[str, float]:
    if not (folder / "metrics.json").exists():
        text = f"data.train=[{data / 'novels'},{data / 'wikitext2/train.txt'}]"
        settings = ["experiment=speedrun", text, "trainer.accelerator=cpu", f"run_dir={folder}"]
        subprocess.run([sys.executable, "-m", "plait", "train", *settings, *overrides], check=True)
    return json.loads((folder / "metrics.json").read_text())["train"]


def classic(ours: Path, seconds: float, rate: float, folder: Path) -> dict[str, float]:
    from classic_recipe import pretrain

    return pretrain(ours, seconds, rate, folder)


def blimp(model: str, pairs: Path, folder: Path) -> float:
    """The share of pairs whose good sentence is the likelier."""
    scores = []
    for column in ("good", "bad"):
        path = folder / f"{column}.jsonl"
        if not path.exists():
            files = "--input", str(pairs), "--output", str(path)
            run("-m", "plait", "score", model, *files, f"data.text={column}")
        scores.append([json.loads(n)["log_probability"] for n in path.read_text().splitlines()])
    return fmean(good > bad for good, bad in zip(*scores, strict=True))


def tuned(model: str, name: str, data: Path, seed: int, folder: Path) -> float:
    """On the dev set, at the last step, so that nothing is chosen by it."""
    each = SETS[name]
    files = [
        f"data.{key}={data / name / file}.{each.kind}"
        for key, file in (("train", "train"), ("validation", "dev"))
    ]
    settings = ["encoder=pretrained", f"encoder.path={model}", f"task={each.task}", f"seed={seed}"]
    metrics = train(folder / f"{name}-{seed}", *settings, *files, "linear_baseline=false")
    return metrics["validation_last"][each.metric]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has novels, wikitext2, blimp, sst2, stsb, wnut17")
    parser.add_argument("overrides", nargs="*", help="of the speedrun")
    parser.add_argument("--output", type=Path, default=Path("runs/time_to_quality"))
    parser.add_argument("--seeds", type=int, default=1, help="of each fine-tuning")
    parser.add_argument("--peer-lr", type=float, default=1e-3)
    parser.add_argument("--no-peer", action="store_true", help="leave out the classic recipe")
    options = parser.parse_args()
    data, output = options.data.absolute(), options.output.absolute()

    ours, theirs = output / "speedrun", output / "classic"
    spent = speedrun(data, ours, options.overrides)
    models = {"`experiment=speedrun`": (str(ours), spent)}
    if not options.no_peer:
        job = ours, spent["seconds"], options.peer_lr, theirs
        peer = kept(output / "classic.json", lambda: classic(*job))
        models["`transformers`' classic recipe"] = str(theirs), peer
    models["Google's BERT-Tiny"] = TINY, None

    print(f"| Encoder | Minutes | Tokens | BLiMP | {' | '.join(TUNED)} | Their mean |")
    print("|---" + "|--:" * 7 + "|", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for title, (model, cost) in models.items():
            folder = output / "scores" / Path(model).name
            folder.mkdir(parents=True, exist_ok=True)
            grammar = pool.submit(blimp, model, data / "blimp/pairs.jsonl", folder)
            jobs = [
                [pool.submit(tuned, model, name, data, n, folder) for n in range(options.seeds)]
                for name in TUNED.values()
            ]
            scores = [fmean(each.result() for each in seeds) for seeds in jobs]
            cells = (
                [f"{cost['seconds'] / 60:.1f}", f"{cost['tokens'] / 1e6:.0f}M"]
                if cost
                else ["", ""]
            )
            cells += [f"{100 * each:.1f}" for each in (grammar.result(), *scores, fmean(scores))]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
