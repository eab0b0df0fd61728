"""What pretraining on the embedded sample gains a classifier of 300 rows, over three seeds."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from plait.data.corpus import SAMPLE_FOLDER
from quality import train

LABELLED_ROWS = 300


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        few, pretrained = Path(scratch, "few.tsv"), Path(scratch, "pretrained")
        lines = (SAMPLE_FOLDER / "train.tsv").read_text().splitlines()
        few.write_text("\n".join(lines[: LABELLED_ROWS + 1]))
        common = ["task=classification", f"data.train={few}", f"data.test={SAMPLE_FOLDER}/test.tsv"]
        starts = {
            "From scratch": ["encoder=bert"],
            "The pretrained tokenizer, with new weights": [f"tokenizer.path={pretrained}"],
            "The pretrained model": ["encoder=pretrained", f"encoder.path={pretrained}"],
        }
        train(pretrained, "experiment=pretrain")
        print("| Start | Accuracy |\n|---|--:|")
        for number, (name, start) in enumerate(starts.items()):
            runs = [
                pool.submit(train, Path(scratch, f"{number}-{n}"), *start, *common, f"seed={n}")
                for n in range(3)
            ]
            values = [100 * each.result()["test"]["accuracy"] for each in runs]
            print(f"| {name} | {fmean(values):.1f} ({min(values):.1f}–{max(values):.1f}) |")
        linear = fmean(each.result()["test"]["linear_accuracy"] for each in runs)
        print(f"| TF-IDF and a linear model | {100 * linear:.1f} |")


if __name__ == "__main__":
    main()
