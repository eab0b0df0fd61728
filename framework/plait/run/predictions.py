"""predictions.csv: held-out rows, each with the model's answer."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from plait.contract.field import has_targets
from plait.contract.rows import Row
from plait.contract.task import predicts
from plait.engine.plan import Plan
from plait.model.predictions import as_cell
from plait.spreadsheets import write_csv

MOST_ROWS = 10_000


def write_predictions(path: Path, plan: Plan) -> None:
    if has_targets(plan.model.fields) and predicts(plan.model.task):
        rows = list(itertools.islice(plan.corpus.splits["validation"], MOST_ROWS))
        lines = list(_lines(plan, rows))
        write_csv(path, list(dict.fromkeys(key for each in lines for key in each)), lines)


def _lines(plan: Plan, rows: list[Row]) -> Iterator[dict[str, Any]]:
    model, config = plan.model, plan.config
    task, blank = model.task, {name: None for name, n in model.fields.items() if n.is_target}
    # No more at once than a step may take.
    fitting = (config.micro_batch_tokens or math.inf) / model.blueprint.max_length
    size = max(1, int(min(fitting, config.micro_batch_size or config.batch_size)))
    order = sorted(range(len(rows)), key=lambda place: sum(map(len, rows[place].texts)))
    answers: dict[int, dict[str, Any]] = {}
    for start in range(0, len(rows), size):
        places = order[start : start + size]
        inputs = [task.prompt(rows[place]).changed(**blank) for place in places]
        with torch.no_grad():
            found = task.predict(model.encoder, model.head, inputs, task.Options())
        answers |= zip(places, found, strict=True)
    for place, row in enumerate(rows):
        line = row.values | {f"predicted_{key}": each for key, each in answers[place].items()}
        yield {key: as_cell(each) for key, each in line.items() if each is not None}
