"""Fine-tuning scores over three seeds: the standard sets, and the gain from pretraining."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from plait.data.corpus import SAMPLE_FOLDER

SETS = {  # name: folder, task, file type, metrics, settings
    "sst2": ("sst2", "classification", "tsv", ["accuracy"], ["optim.lr=3e-4"]),
    "mrpc": ("mrpc", "classification", "tsv", ["accuracy", "f1"], ["optim.lr=3e-4"]),
    "stsb": ("stsb", "regression", "tsv", ["pearson"], ["optim.lr=3e-4"]),
    "wnut17": ("wnut17", "token_classification", "conll", ["f1"], ["optim.lr=1e-3"]),
    "wnut17, CRF": (
        *("wnut17", "token_classification", "conll", ["f1"]),
        ["optim.lr=1e-3", "task.crf=true"],
    ),
    "goemotions": (
        *("goemotions", "multi_label", "tsv", ["f1", "macro_f1"]),
        ["optim.lr=1e-3", "data.text=0", "data.label=1"],
    ),
}
LABELLED_ROWS = 300


def train(folder: Path, *overrides: str) -> dict:
    command = [
        sys.executable,
        "-m",
        "plait",
        "train",
        *overrides,
        f"run_dir={folder}",
        "trainer.accelerator=cpu",
    ]
    done = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads((folder / "metrics.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder of sst2, mrpc, stsb, wnut17 and goemotions"
    )
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:

        def three_seeds(*overrides: str) -> list[Future]:
            return [
                pool.submit(train, Path(tempfile.mkdtemp(dir=scratch)), *overrides, f"seed={seed}")
                for seed in range(3)
            ]

        pretraining = pool.submit(train, Path(scratch, "pretrained"), "experiment=pretrain")
        rows = []
        for name, (folder, task, kind, metrics, settings) in SETS.items() if options.data else ():
            files = {"train": "train", "validation": "dev"}
            split, scored = "validation_last", "last epoch"
            if task == "multi_label":  # its thresholds are chosen on dev
                files["test"] = split = scored = "test"
            common = ["encoder=pretrained", f"encoder.path={options.model}", f"task={task}"]
            common += [f"data.{key}={options.data / folder}/{n}.{kind}" for key, n in files.items()]
            runs = three_seeds(*common, *settings, "trainer.max_epochs=3")
            rows += [(f"{name}, {scored}", runs, split, metric) for metric in metrics]

        few = Path(scratch, "few.tsv")
        few.write_text(
            "\n".join((SAMPLE_FOLDER / "train.tsv").read_text().splitlines()[: LABELLED_ROWS + 1])
        )
        common = [
            "task=classification",
            f"data.train={few}",
            f"data.test={SAMPLE_FOLDER / 'test.tsv'}",
        ]
        rows.append(
            (
                f"{LABELLED_ROWS} rows, from scratch",
                three_seeds("encoder=bert", *common),
                "test",
                "accuracy",
            )
        )
        pretraining.result()
        same_tokenizer = three_seeds(
            "encoder=bert", f"tokenizer.path={scratch}/pretrained", *common
        )
        rows.append(
            (f"{LABELLED_ROWS} rows, pretrained tokenizer only", same_tokenizer, "test", "accuracy")
        )
        tuned = three_seeds("encoder=pretrained", f"encoder.path={scratch}/pretrained", *common)
        rows.append((f"{LABELLED_ROWS} rows, pretrained", tuned, "test", "accuracy"))

        print("| Run | Metric | Mean | Range |\n|---|---|--:|--:|")
        for name, runs, split, metric in rows:
            values = [100 * run.result()[split][metric] for run in runs]
            print(
                f"| {name} | {metric} | {fmean(values):.1f} | {min(values):.1f}-{max(values):.1f} |"
            )


if __name__ == "__main__":
    main()
