"""predictions.csv: held-out rows, each with the model's answer."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from plait.contract.field import has_targets
from plait.contract.rows import Row
from plait.contract.task import Task
from plait.model.model import Model
from plait.spreadsheets import write_csv

MOST_ROWS = 10_000
BATCH_SIZE = 32


def predicts(task: Task) -> bool:
    return type(task).predict is not Task.predict


def write_predictions(path: Path, model: Model, rows: Iterable[Row]) -> None:
    if has_targets(model.fields) and predicts(model.task):
        lines = list(_lines(model, list(itertools.islice(rows, MOST_ROWS))))
        write_csv(path, list(dict.fromkeys(key for each in lines for key in each)), lines)


def _lines(model: Model, rows: list[Row]) -> Iterator[dict[str, Any]]:
    task, blank = model.task, {name: None for name, n in model.fields.items() if n.is_target}
    order = sorted(range(len(rows)), key=lambda place: sum(map(len, rows[place].texts)))
    answers: dict[int, dict[str, Any]] = {}
    for start in range(0, len(rows), BATCH_SIZE):
        places = order[start : start + BATCH_SIZE]
        inputs = [rows[place].changed(**blank) for place in places]
        with torch.no_grad():
            found = task.predict(model.encoder, model.head, inputs, task.Options())
        answers |= zip(places, found, strict=True)
    for place, row in enumerate(rows):
        line = row.values | {f"predicted_{key}": each for key, each in answers[place].items()}
        yield {key: _flat(each) for key, each in line.items() if each is not None}


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
