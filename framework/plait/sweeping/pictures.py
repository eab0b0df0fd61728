"""The objective against each parameter, and every trial's learning curve."""

import math
from typing import Any

from plait.plotting import figure, short
from plait.sweeping.results import Setting, TrialResult, spell
from plait.sweeping.study import Study


def draw_pictures(study: Study, results: list[TrialResult], groups: list[list[Setting]]) -> None:
    scored = [each for each in results if each.value is not None and each.history]
    best = {trial.number for group in groups for trial in group[0].trials}
    metric = " / ".join(dict.fromkeys(each.history["monitor"] for each in scored))
    text = "".join(spell(each.parameters) for each in scored)
    styles: dict[str, dict[str, Any]] = {
        "pruned": {"color": "grey", "marker": "x"},
        "complete": {"color": "C0", "marker": "o"},
        "best" if len(groups) == 1 else "best of its group": {"color": "C1", "marker": "D"},
    }
    kinds = {
        each.number: list(styles)[-1] if each.number in best else each.status for each in scored
    }

    dimensions = study.space.dimensions
    columns = min(3, len(dimensions))
    rows = math.ceil(len(dimensions) / columns)
    with figure(study.folder / "parameters.png", 1 + 3.6 * columns, 3.4 * rows, text) as drawing:
        for place, (key, dimension) in enumerate(dimensions.items(), 1):
            axes = drawing.add_subplot(rows, columns, place)
            choices: Any = getattr(dimension, "choices", None)
            for kind, style in styles.items():
                if trials := [each for each in scored if kinds[each.number] == kind]:
                    values = [each.parameters[key] for each in trials]
                    across = [choices.index(each) for each in values] if choices else values
                    axes.scatter(across, [each.value or 0 for each in trials], label=kind, **style)
            if choices:
                names = [short(str(each).rpartition("/")[2], 16) for each in choices]
                axes.set_xticks(
                    range(len(choices)), names, rotation=30 * (len("".join(names)) > 36)
                )
                axes.set_xlim(-0.5, len(choices) - 0.5)
            elif getattr(dimension, "log", False):
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")  # the usual labels are written as maths
                axes.xaxis.set_minor_formatter(
                    "{x:g}" if max(axes.get_xlim()) < 10 * min(axes.get_xlim()) else ""
                )
            axes.set(xlabel=key, ylabel=metric)
        drawing.axes[0].legend(fontsize=8)

    with figure(study.folder / "curves.png", 6.5, 4, text) as drawing:
        axes = drawing.subplots()
        lines = {}
        for result in sorted(scored, key=lambda each: each.number in best):
            name, kind = result.history["monitor"], kinds[result.number]
            points = [
                (each["step"], each[name]) for each in result.history["validations"] if name in each
            ]
            (lines[kind],) = axes.plot(
                *zip(*points, strict=True), markersize=4, linewidth=1, **styles[kind]
            )
        axes.set(xlabel="step", ylabel=f"validation {metric}", xlim=(0, None))
        axes.legend(lines.values(), lines, frameon=False)
