"""A run's scores beside their baselines, for the console and for report.html."""

from typing import Any

from plait.console import table_lines
from plait.contract.review import Table
from plait.contract.task import Task
from plait.run.baseline import baselines_of


def splits_of(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The scores in a run's metrics, each under its title."""
    names, models = [n for n in ("validation", "test") if n in metrics], metrics.get("refit")
    return {f"{name} ({models[name]}/)" if models else name: metrics[name] for name in names}


def spelled(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.4f}" if abs(value) < 1e4 else f"{value:.4g}"


def _names(task: Task | type[Task], splits: dict[str, dict[str, Any]]) -> list[str]:
    first = next(iter(splits.values()))
    numbers = [name for name, value in first.items() if isinstance(value, float)]
    return [name for name in numbers if not name.startswith(tuple(baselines_of(task)))]


def score_lines(task: Task | type[Task], splits: dict[str, dict[str, Any]]) -> list[str]:
    return [f"  {line}" for line in table_lines(score_rows(task, splits))]


def score_rows(task: Task | type[Task], splits: dict[str, dict[str, Any]]) -> list[list[str]]:
    """A header, and a row for each metric."""

    def cell(scores: dict[str, Any], name: str) -> str:
        others = {title: scores.get(prefix + name) for prefix, title in baselines_of(task).items()}
        beside = ", ".join(f"{title} {spelled(n)}" for title, n in others.items() if n is not None)
        return f"{spelled(scores.get(name))} ({beside})" if beside else spelled(scores.get(name))

    rows = [["", *splits]]
    rows += [
        [name, *(cell(each, name) for each in splits.values())] for name in _names(task, splits)
    ]
    return rows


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
