"""What a stream costs each process, as more processes share it. No model is run."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from statistics import fmean

import torch

from plait.config.compose import Request, compose
from plait.console import muted
from plait.data.corpus import SAMPLE_FOLDER
from plait.data.steps import Collator
from plait.run.planning import make_plan
from preparation import write_corpus

SHARDS, SHARD_BYTES = 64, 1_500_000
STEP_TOKENS, STEPS = 256 * 512, 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=SAMPLE_FOLDER / "train.tsv")
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2, 4, 64])
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # as in a loader's worker
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(SHARDS):
            write_corpus(options.text, Path(scratch, f"{number}.txt"), SHARD_BYTES)
        settings = [f"data.train={scratch}", "data.streaming=true", f"data.readers={SHARDS}"]
        settings += ["task.pack=true", "data.max_length=512", f"batch_tokens={STEP_TOKENS}"]
        with muted():
            plan = make_plan(compose(Request([*settings, f"trainer.max_steps={STEPS}"])))
        context = multiprocessing.get_context("fork")
        seconds = context.SimpleQueue()

        def read(rank: int, processes: int) -> None:
            collate, started = Collator(plan.model.task, training=True), time.process_time()
            for select in itertools.islice(plan.batches.steps_from({}, rank, processes), STEPS):
                collate(select())
            seconds.put(time.process_time() - started)

        print("| Processes | Processor time of each, ms a step | Tokens/s that they can feed |")
        print("|--:|--:|--:|")
        for processes in options.processes:
            for rank in range(processes):  # in turn, so that they need not share cores
                worker = context.Process(target=read, args=(rank, processes))
                worker.start()
                worker.join()
                assert worker.exitcode == 0
            step = fmean(seconds.get() for _ in range(processes)) / STEPS
            print(f"| {processes} | {1000 * step:.1f} | {STEP_TOKENS / step:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
