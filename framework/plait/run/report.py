"""What a user sees at the end of a run."""

import itertools
import os.path
from typing import Any

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator

from plait.config.overrides import looks_like_setting
from plait.console import command, printable, say, stdout
from plait.contract.task import Task
from plait.engine.folder import RunFolder
from plait.engine.plan import Plan
from plait.engine.state import RunState
from plait.model.inputs import input_names
from plait.plotting import figure, short


def print_report(folder: RunFolder, plan: Plan, metrics: dict[str, Any]) -> None:
    model, task = plan.model, plan.model.task
    speed = metrics["train"]["tokens_per_second"]
    lines = [
        "",
        f"Best model: step {metrics['best_step']:,} of {metrics['step']:,}, "
        f"trained at {speed:,.0f} tokens/s.",
        *_table({name: metrics[name] for name in ("validation", "test") if name in metrics}),
    ]
    lines += [f"  {line}" for line in task.remarks(metrics["validation"])]
    rows = list(itertools.islice(plan.corpus.splits["validation"], 300))
    rows = [task.prompt(row) for row in rows[:: max(1, len(rows) // 3)][:3]]
    predicts = type(task).predict is not Task.predict
    if predicts:
        with torch.no_grad():
            predictions = task.predict(model.encoder, model.head, rows, task.Options())
        lines.append("")
        for row, prediction in zip(rows, predictions, strict=True):
            shown = " | ".join(short(text, 76 // len(row.texts)) for text in row.texts)
            lines += [f"  {shown}", f"    → {short(task.describe(prediction), 90)}"]
    texts = [" ".join(text.split())[:76] for text in rows[0].texts]
    if not all(map(_passes_for_text, texts)):
        texts.insert(0, "--")
    inputs = [rows[0].values.get(name) for name in input_names(model.fields)]
    if len(rows[0].texts) != len(inputs) - inputs.count(None):  # they do not fit a command line
        texts = ["--input", "FILE"]
    lines += ["", f"Run folder: {folder.path}"]
    lines += [f"Try next:   {command('predict' if predicts else 'encode', folder.path, *texts)}"]
    stdout.print(printable("\n".join(lines)))
    say("\n".join(lines), show=False)


def _passes_for_text(argument: str) -> bool:
    is_file = os.path.isfile(argument)  # noqa: PTH113 (Path raises on odd names)
    return not (argument.startswith("-") or looks_like_setting(argument) or is_file)


def _table(splits: dict[str, dict[str, Any]]) -> list[str]:
    first = splits["validation"]
    names = [name for name in first if isinstance(first[name], float) and "baseline_" not in name]
    width = max(map(len, names))

    def cell(metrics: dict[str, Any], name: str) -> str:
        value, baseline = metrics.get(name), metrics.get(f"baseline_{name}")
        text = (
            "undefined" if value is None else f"{value:.4f}" if abs(value) < 1e4 else f"{value:.4g}"
        )
        return text if baseline is None else f"{text} (baseline {baseline:.4g})"

    rows = [
        ["", *splits],
        *([name, *(cell(each, name) for each in splits.values())] for name in names),
    ]
    return [
        f"  {name:<{width}}   {''.join(f'{each:<29}' for each in cells)}".rstrip()
        for name, *cells in rows
    ]


def draw_pictures(folder: RunFolder, plan: Plan, state: RunState, metrics: dict[str, Any]) -> None:
    task, scores = plan.model.task, metrics["validation"]
    rising = [name for name, each in task.metrics.items() if each.higher_is_better]
    drawable = [name for name in (plan.monitor, *rising) if isinstance(scores.get(name), float)]
    names = list(dict.fromkeys(["loss", *drawable]))[:2]
    with figure(folder.path / "curves.png", 5 * len(names), 3.6) as drawing:
        for axes, name in zip(
            drawing.subplots(1, len(names), squeeze=False)[0], names, strict=True
        ):
            if name == "loss":
                parts = np.array_split(np.array(state.losses), min(len(state.losses), 150))
                axes.plot(
                    *np.array([part.mean(0) for part in parts]).T, color="C0", label="training"
                )
            points = [(each["step"], each[name]) for each in state.validations if name in each]
            axes.plot(*zip(*points, strict=True), "o-", color="C1", label="validation")
            if (baseline := scores.get(f"baseline_{name}")) is not None:
                axes.axhline(baseline, color="grey", linestyle="--", label="baseline")
            axes.set(xlabel="step", ylabel=name, xlim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.legend(frameon=False)
    task.plot(scores, folder.path)
