"""What simpler methods score on the same rows. The task works it out, and it is cached."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plait.console import progress_bar
from plait.contract.rows import Row
from plait.contract.task import Task
from plait.data.cache import cached
from plait.data.split import Split
from plait.errors import listing
from plait.files import read_json, write_json
from plait.source_code import source_of

MOST_ROWS, MOST_CHARACTERS = 100_000, 5_000_000  # of training, that the task is given
PREFIX, START = "linear_", "start_"


def has_linear_baseline(task: Task) -> bool:
    return type(task).linear_scores is not Task.linear_scores


def linear_scores(task: Task, train: Split, held_out: Sequence[Split]) -> list[dict[str, Any]]:
    """For each split, `linear_` before each of the task's metrics, and the rows that it learned."""

    def build(folder: Path) -> None:
        with progress_bar() as bar:
            bar.add_task("Fitting TF-IDF", total=None, detail="")
            found = task.linear_scores(_sample(train), held_out) or [{}] * len(held_out)
        names = [*task.metrics, "rows"]
        kept = [{PREFIX + name: each[name] for name in names if name in each} for each in found]
        write_json(folder / "scores.json", kept)

    key: list[Any] = [[each.fingerprint for each in (train, *held_out)], task.spec.labels]
    key += [source_of(type(task)), [getattr(task.config, n, None) for n in task.scoring_options]]
    return list(read_json(cached("baselines", key, build) / "scores.json"))


def rival_scores(task: Task, split: Split) -> dict[str, Any]:
    if not task.rivals:
        return {}

    def build(folder: Path) -> None:
        scores: dict[str, Any] = {}
        with progress_bar() as bar:
            bar.add_task(f"Scoring {listing(task.rivals.values())}", total=None, detail="")
            for prefix, own in task.rival_scores(split).items():
                scores |= prefixed(prefix, task, own)
        write_json(folder / "scores.json", scores)

    key = [dict(task.rivals), split.fingerprint, source_of(type(task))]
    return dict(read_json(cached("baselines", key, build) / "scores.json"))


def baselines_of(task: Task | type[Task]) -> dict[str, str]:
    """The prefix and the title of each score that may stand beside the model's."""
    return {"baseline_": "baseline", PREFIX: "TF-IDF", START: "start", **task.rivals}


def prefixed(prefix: str, task: Task, scores: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: scores[name] for name in task.metrics if name in scores}


def _sample(train: Split) -> list[Row]:
    """In a fixed random order, so that the task may stop early."""
    numbers = np.arange(len(train.index)) if train.keep is None else np.flatnonzero(train.keep)
    order = np.random.default_rng(0).permutation(len(numbers))[:MOST_ROWS]
    fitting = np.searchsorted(np.cumsum(train.index["size"][order]), MOST_CHARACTERS, "right")
    rows = dict.fromkeys(numbers[order[: max(2, fitting)]].tolist())
    rows |= {row.number: row for row in train if row.number in rows}
    return [row for row in rows.values() if row is not None]
