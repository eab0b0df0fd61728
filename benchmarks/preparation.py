"""Time and memory from `plait train` to its first step, on corpora of growing size (Linux)."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from plait.data.corpus import SAMPLE_FOLDER


def write_corpus(source: Path, target: Path, size: int) -> None:
    """Copies of the source's lines, numbered so that none repeats."""
    lines = [line for line in source.read_text(encoding="utf-8").splitlines() if line.strip()]
    with target.open("wb") as file:
        for number, line in enumerate(itertools.cycle(lines)):
            size -= file.write(f"{line} {number}\n".encode())
            if size <= 0:
                return


def start(corpus: Path) -> tuple[float, float]:
    """Seconds until the first step is done, and the most memory that was not a mapped file."""
    command = [sys.executable, "-m", "plait", "train", f"data.train={corpus}", "task.pack=true"]
    run = Path(tempfile.mkdtemp(dir=corpus.parent))
    command += [f"run_dir={run}", "checkpoint.every_n_steps=1", "trainer.accelerator=cpu"]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        command,
        env=os.environ | {"PLAIT_CACHE": str(corpus.with_suffix(".cache"))},
        stderr=subprocess.DEVNULL,
    )
    while not (run / "checkpoints").exists():
        if process.poll() is not None:
            sys.exit(f"This failed: {' '.join(command)}")
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.1)
    process.kill()
    process.wait()
    return time.perf_counter() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=SAMPLE_FOLDER / "train.tsv")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    print("| Text | First start | Peak memory | Second start |\n|--:|--:|--:|--:|")
    for size in options.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            corpus = Path(scratch, "corpus.txt")
            write_corpus(options.text, corpus, size * 10**6)
            (first, memory), (second, _) = start(corpus), start(corpus)
            print(f"| {size:,} MB | {first:.0f} s | {memory:.2f} GB | {second:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
