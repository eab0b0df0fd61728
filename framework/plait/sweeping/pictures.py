"""The objective against each parameter, and every trial's learning curve."""

import itertools
import math
from pathlib import Path
from typing import Any

from plait.plotting import figure, short
from plait.sweeping.results import Setting, TrialResult, spell
from plait.sweeping.study import Study

COLOURS = ("C1", "C0", "C2", "C3", "C4", "C5", "C6", "C8", "C9")  # C7 is grey
NAMED_SETTINGS = len(COLOURS)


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

    _draw_curves(study.folder / "curves.png", scored, groups, f"validation {metric}", text)


def _draw_curves(
    path: Path, scored: list[TrialResult], groups: list[list[Setting]], metric: str, text: str
) -> None:
    """The best settings have a colour and a name each, which their seeds share."""
    by_rank = [each for ranked in itertools.zip_longest(*groups) for each in ranked if each]
    named = by_rank[:NAMED_SETTINGS]
    places = {trial.number: place for place, each in enumerate(named) for trial in each.trials}
    with figure(path, 7.5, 4.2 + 0.2 * len(named), text) as drawing:
        axes, legend = drawing.subplots(), {}
        for result in sorted(scored, key=lambda each: -places.get(each.number, len(named))):
            name, place = result.history["monitor"], places.get(result.number)
            points = [(n["step"], n[name]) for n in result.history["validations"] if name in n]
            if place is not None:
                label = short(spell(named[place].parameters) or "each seed", 90)
                style = {"color": COLOURS[place], "marker": "o"}
            elif result.status == "pruned":
                label, style = "pruned", {"color": "grey", "marker": "x"}
            else:
                label, style = "the other settings", {"color": "silver", "marker": "."}
            (line,) = axes.plot(*zip(*points, strict=True), markersize=4, linewidth=1, **style)
            legend[place, label] = line
        axes.set(xlabel="step", ylabel=metric, xlim=(0, None))
        lines, labels = list(legend.values()), [label for _, label in legend]
        drawing.legend(lines[::-1], labels[::-1], loc="outside lower left", frameon=False)
