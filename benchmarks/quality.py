"""Plait with no settings, beside Trainer at its best of three rates, TF-IDF and frozen vectors."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

TINY, MINILM = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
LOW, HIGH = (1e-4, 3e-4, 1e-3), (3e-4, 1e-3, 3e-3)


class Set(NamedTuple):
    folder: str
    kind: str  # of its files
    task: str
    metric: str
    rates: tuple[float, ...]  # that Trainer tries
    model: str | None = TINY  # None is a new BERT of that shape
    rows_a_label: int | None = None
    columns: tuple[str, ...] = ()


SETS = {
    "clinc150": Set("clinc150", "csv", "classification", "accuracy", HIGH),
    "sst2": Set("sst2", "tsv", "classification", "accuracy", LOW),
    "mrpc": Set("mrpc", "tsv", "classification", "accuracy", LOW),
    "stsb": Set("stsb", "tsv", "regression", "pearson", LOW),
    "wnut17": Set("wnut17", "conll", "token_classification", "f1", HIGH),
    "clinc150, 8 a label": Set("clinc150", "csv", "classification", "accuracy", HIGH, TINY, 8),
    "clinc150, 8 a label, MiniLM": Set(
        "clinc150", "csv", "classification", "accuracy", LOW, MINILM, 8
    ),
    "chnsenticorp, from scratch": Set(
        "chnsenticorp", "tsv", "classification", "accuracy", LOW, None
    ),
    "goemotions": Set(
        "goemotions", "tsv", "multi_label", "f1", HIGH, columns=("data.text=0", "data.label=1")
    ),
}


def run(*arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)


def train(folder: Path, *overrides: str) -> dict[str, Any]:
    if not (folder / "metrics.json").exists():
        run("-m", "plait", "train", *overrides, f"run_dir={folder}", "trainer.accelerator=cpu")
    return json.loads((folder / "metrics.json").read_text())


def peer(result: Path, job: dict[str, Any]) -> dict[str, float]:
    if not result.exists():
        run(str(Path(__file__).with_name("quality_peers.py")), json.dumps(job), str(result))
    return json.loads(result.read_text())


def first_rows(source: Path, most: int, target: Path) -> Path:
    """Of each label, which is the last column."""
    seen: Counter[str] = Counter()
    with source.open(newline="") as rows, target.open("w", newline="") as kept:
        for row in csv.reader(rows):
            seen[row[-1]] += 1
            if seen[row[-1]] <= most:
                csv.writer(kept).writerow(row)
    return target


class Contest:
    """The runs of one set. It is scored on its test file or, if it has none, on dev."""

    def __init__(self, name: str, options: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
        self.name, self.set = name, SETS[name]
        chosen, folder = self.set, options.results / name.replace(", ", "-").replace(" ", "_")
        folder.mkdir(parents=True, exist_ok=True)
        named = {"train": "train", "validation": "dev", "test": "test"}
        files = {
            key: options.data / chosen.folder / f"{n}.{chosen.kind}" for key, n in named.items()
        }
        files = {key: path for key, path in files.items() if path.exists()}
        if chosen.rows_a_label:
            files["train"] = first_rows(files["train"], chosen.rows_a_label, folder / "train.csv")
        self.split = "test" if "test" in files else "validation"
        data = [
            f"task={chosen.task}",
            *chosen.columns,
            *(f"data.{key}={n}" for key, n in files.items()),
        ]
        # Whoever has 8 rows a label has no dev set either. Only Trainer's rate is chosen with it.
        ours = [n for n in data if not (chosen.rows_a_label and n.startswith("data.validation"))]
        if chosen.model:
            ours += ["encoder=pretrained", f"encoder.path={chosen.model}"]
        job, seeds = {"data": data, "model": chosen.model}, range(options.seeds)
        self.trainer = {
            rate: [
                pool.submit(
                    peer, folder / f"trainer-{rate}-{n}.json", job | {"rate": rate, "seed": n}
                )
                for n in seeds
            ]
            for rate in chosen.rates
        }
        self.frozen = pool.submit(peer, folder / "frozen.json", job) if chosen.model else None
        self.plait = [pool.submit(train, folder / f"plait-{n}", *ours, f"seed={n}") for n in seeds]

    def figures(self) -> dict[str, Any]:
        def of_trainer(rate: float, split: str) -> float:
            return fmean(each.result()[split] for each in self.trainer[rate])

        rate = max(self.trainer, key=lambda each: of_trainer(each, "validation"))
        # On dev, the last step's score: the best one's was chosen on those rows.
        split = "test" if self.split == "test" else "validation_last"
        runs, metric = [each.result() for each in self.plait], self.set.metric
        return {
            "Plait": fmean(each[split][metric] for each in runs),
            "Trainer": of_trainer(rate, self.split),
            "TF-IDF": runs[0][self.split][f"linear_{metric}"],
            "Frozen": self.frozen and self.frozen.result()[self.split],
            "rate": rate,
            "error": runs[0][self.split].get("calibration_error") if split == "test" else None,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with one for each set")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS), metavar="SET")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, help="keeps the runs, and skips those that it has")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        options.results = options.results or Path(scratch)
        contests = [Contest(name, options, pool) for name in options.sets]
        print("| Data | Score | Plait | `Trainer` (rate) | TF-IDF | Frozen vectors | Plait's ECE |")
        print("|---|---|--:|--:|--:|--:|--:|")
        leads = []
        for contest in contests:
            found = contest.figures()
            cells = {
                n: f"{100 * found[n]:.1f}" if found[n] else ""
                for n in ("Plait", "Trainer", "TF-IDF", "Frozen")
            }
            cells["Trainer"] += f" ({found['rate']:g})"
            cells["error"] = "" if found["error"] is None else f"{found['error']:.3f}"
            scored = f"{contest.set.metric}, {'test' if contest.split == 'test' else 'dev'}"
            print(f"| {contest.name} | {scored} | {' | '.join(cells.values())} |", flush=True)
            leads.append(100 * (found["Plait"] - found["Trainer"]))
        print(f"\nPlait's lead on Trainer: mean {fmean(leads):+.1f}, least {min(leads):+.1f}.")


if __name__ == "__main__":
    main()
