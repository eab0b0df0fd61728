"""The curves of a run, and how any chart is drawn."""

from typing import Any

import numpy as np

from plait.contract.review import Chart
from plait.engine.plan import Plan
from plait.engine.state import RunState
from plait.run.baseline import PREFIX

MOST_POINTS, MOST_MARKED = 150, 30


def curves(plan: Plan, state: RunState, scores: dict[str, Any]) -> list[Chart]:
    """The loss, the main metric, and the loss of each source of a mixture."""
    rising = [name for name, each in plan.model.task.metrics.items() if each.higher_is_better]
    drawable = [name for name in (plan.monitor, *rising) if isinstance(scores.get(name), float)]
    scored = [state.start.get("validation", {}) | {"step": 0}, *state.validations]
    marks = {} if state.branched_at is None else {"branch": state.branched_at}
    charts = []
    for name in list(dict.fromkeys(["loss", *drawable]))[:2]:
        lines: dict[str, Any] = {}
        lines["validation"] = _points(scored, name)
        note = "At each validation."
        if name == "loss":
            note = "The training loss includes any dropout, smoothing and extra losses."
            parts = np.array_split(np.array(state.losses), min(len(state.losses), MOST_POINTS))
            lines["training"] = [part.mean(0).tolist() for part in parts]
        prefixes = {PREFIX: "TF-IDF", **plan.model.task.rivals, "baseline_": "baseline"}
        levels = {title: scores.get(prefix + name) for prefix, title in prefixes.items()}
        guide = next((title for title, level in levels.items() if level is not None), "")
        if guide:
            lines[guide] = [(0, levels[guide]), (state.step, levels[guide])]
        charts.append(Chart(f"Curve of {name}", note, "step", name, lines, guide, marks))
    apart = {
        source: _points(scored, f"{source}/loss")
        for source in plan.corpus.sources
        if scores.get(f"{source}/loss") is not None
    }
    if len(apart) > 1:
        note = "At each validation, on that source's own held-out rows."
        charts.append(
            Chart("Loss of each source", note, "step", "validation loss", apart, "", marks)
        )
    return charts


def _points(validations: list[dict[str, Any]], name: str) -> list[tuple[int, float]]:
    return [(each["step"], each[name]) for each in validations if each.get(name) is not None]


def draw(chart: Chart, axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator  # slow to import

    first = next(iter(chart.lines.values()), ())  # lines of as many points are marked as it is
    for number, (name, points) in enumerate(chart.lines.items()):
        style = {
            "color": f"C{1 - number if number < 2 else number}",
            "markersize": 5,
            "zorder": 9 - number,
        }
        if name == chart.guide:
            style = {"color": "grey", "linestyle": "--"}
        elif len(points) <= MOST_MARKED and (not number or len(points) == len(first)):
            style["marker"] = "o"
        axes.plot(*zip(*points, strict=True), label=name, **style)
    for name, place in chart.marks.items():
        axes.axvline(place, color="grey", linestyle=":", label=name)
    axes.set(xlabel=chart.across, ylabel=chart.up, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=chart.across == "step"))
    if len(chart.lines) > 1:
        axes.legend(frameon=False)
