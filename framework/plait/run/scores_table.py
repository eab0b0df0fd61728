"""A run's scores beside their baselines, for the console and for report.html."""

from typing import Any

from plait.contract.review import Table
from plait.contract.task import Task
from plait.run.baseline import baselines_of


def spelled(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.4f}" if abs(value) < 1e4 else f"{value:.4g}"


def _names(task: Task, splits: dict[str, dict[str, Any]]) -> list[str]:
    first = next(iter(splits.values()))
    numbers = [name for name, value in first.items() if isinstance(value, float)]
    return [name for name in numbers if not name.startswith(tuple(baselines_of(task)))]


def score_lines(task: Task, splits: dict[str, dict[str, Any]]) -> list[str]:
    def cell(scores: dict[str, Any], name: str) -> str:
        others = {title: scores.get(prefix + name) for prefix, title in baselines_of(task).items()}
        beside = ", ".join(f"{title} {spelled(n)}" for title, n in others.items() if n is not None)
        return f"{spelled(scores.get(name))} ({beside})" if beside else spelled(scores.get(name))

    rows = [["", *splits]]
    rows += [
        [name, *(cell(each, name) for each in splits.values())] for name in _names(task, splits)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def score_table(task: Task, splits: dict[str, dict[str, Any]], note: str) -> Table:
    names, columns = _names(task, splits), {}
    for split, scores in splits.items():
        columns[split] = [spelled(scores.get(name)) for name in names]
        for prefix, title in reversed(baselines_of(task).items()):
            values = [scores.get(prefix + name) for name in names]
            if any(each is not None for each in values):
                columns[f"{title} on {split.partition(' (')[0]}"] = [
                    "" if n is None else spelled(n) for n in values
                ]
    if any("baseline" in each for each in columns):
        note += " The baseline ignores the text."
    if any(each.startswith("start") for each in columns):
        note += " The start is the model before this run."
    return Table("Scores", note, ["", *columns], list(zip(names, *columns.values(), strict=True)))
