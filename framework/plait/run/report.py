"""What a user sees at the end of a run."""

import itertools
import os.path
import textwrap
from pathlib import Path
from typing import Any

import torch

from plait.config.overrides import looks_like_setting
from plait.console import command, printable, say, stdout
from plait.contract.registry import tasks
from plait.contract.review import Section
from plait.contract.task import predicts
from plait.engine.folder import RunFolder
from plait.engine.plan import Plan
from plait.engine.state import RunState
from plait.errors import counted
from plait.model.inputs import input_names
from plait.plotting import figure, short
from plait.run.charts import curves, draw
from plait.run.page import write_page
from plait.run.scores_table import score_lines, score_table, splits_of

FEW_ROWS = 100


def write_report(
    folder: RunFolder,
    plan: Plan,
    state: RunState,
    metrics: dict[str, Any],
    review: list[Section],
    advice: list[str],
) -> None:
    """The pictures, and report.html."""
    task, scores = plan.model.task, metrics["validation"]
    charts = curves(plan, state, scores)
    with figure(folder.path / "curves.png", 5 * len(charts), 3.6) as drawing:
        for chart, axes in zip(
            charts, drawing.subplots(1, len(charts), squeeze=False)[0], strict=True
        ):
            draw(chart, axes)
    task.plot(scores, folder.path)
    table = score_table(
        task, splits_of(metrics), " ".join(f"{n.rstrip('.')}." for n in task.remarks(scores))
    )
    encoder = plan.config.encoder.get("path") or plan.model.encoder.name
    facts = [f"{task.name} on {Path(encoder).name}. {_best(plan, metrics)}", *_origins(metrics)]
    if state.branched_at is not None:
        facts.append(
            f"It branched from another run after step {state.branched_at:,}. Steps count from "
            "that run's start, and the training curve up to there is that run's. With other "
            "sources, compare each one's loss with the parent's, and not the whole."
        )
    if review:
        facts.append(
            f"The errors below are those on the {counted(scores['rows'], 'validation row')}."
        )
    title = f"Plait: {folder.path.resolve().name}"
    write_page(folder.path / "report.html", title, facts, advice, [table, *charts, *review])


def _best(plan: Plan, metrics: dict[str, Any]) -> str:
    return (
        f"Best model: step {metrics['best_step']:,} of {metrics['step']:,} by {plan.monitor}, "
        f"trained at {metrics['train']['tokens_per_second']:,.0f} tokens/s."
    )


def _origins(metrics: dict[str, Any]) -> list[str]:
    """Which model and which rows each score is from, where that is not plain."""
    scores, trained, lines = metrics["validation"], metrics["train"]["rows"], []
    if "refit" in metrics:
        lines.append(
            f"The validation scores are those of scored_model/, which learned "
            f"{counted(trained, 'row')} and not the {scores['rows']:,} that were held out."
        )
        rest = (
            "The test scores are its own." if "test" in metrics else "It has no score of its own."
        )
        lines.append(
            f"model/ is a second run, which learned all {metrics['refit']['rows']:,}. {rest}"
        )
    if skipped := metrics["train"]["skipped_steps"]:
        lines.append(f"Skipped for a gradient that was not finite: {counted(skipped, 'step')}.")
    if scores["rows"] < FEW_ROWS:
        lines.append(
            f"Validation has only {counted(scores['rows'], 'row')}, so its scores are rough."
        )
    if scores.get("linear_rows", trained) < trained:
        lines.append(f"TF-IDF learned from a sample of {counted(scores['linear_rows'], 'row')}.")
    return lines


def print_report(folder: RunFolder, plan: Plan, metrics: dict[str, Any], advice: list[str]) -> None:
    model, task = plan.model, plan.model.task
    lines = ["", _best(plan, metrics), *_origins(metrics), *score_lines(task, splits_of(metrics))]
    lines += [f"  {line}" for line in task.remarks(metrics["validation"])]
    rows = list(itertools.islice(plan.corpus.splits["validation"], 300))
    rows = [task.prompt(row) for row in rows[:: max(1, len(rows) // 3)][:3]]
    if predicts(task):
        with torch.no_grad():
            predictions = task.predict(model.encoder, model.head, rows, task.Options())
        lines.append("")
        for row, prediction in zip(rows, predictions, strict=True):
            shown = " | ".join(short(text, 76 // len(row.texts)) for text in row.texts)
            lines += [f"  {shown}", f"    → {short(task.describe(prediction), 90)}"]
    texts = ["".join(textwrap.wrap(" ".join(text.split())[:152], 76)[:1]) for text in rows[0].texts]
    if not all(map(_passes_for_text, texts)):
        texts.insert(0, "--")
    inputs = [rows[0].values.get(name) for name in input_names(model.input_fields)]
    if len(rows[0].texts) != len(inputs) - inputs.count(None):  # they do not fit a command line
        texts = ["--input", "FILE"]
    if model.recipe and model.recipe.query_prefix != model.recipe.document_prefix:
        texts = ["--role", "query", *texts]
    if advice:
        lines += ["", *advice]
    lines += ["", f"Run folder: {folder.path}", f"Report:     {folder.path / 'report.html'}"]
    lines += [
        f"Try next:   {command('predict' if predicts(task) else 'encode', folder.path, *texts)}"
    ]
    stdout.print(printable("\n".join(lines)))
    say("\n".join(lines), show=False)


def _passes_for_text(argument: str) -> bool:
    is_file = os.path.isfile(argument)  # noqa: PTH113 (Path raises on odd names)
    return not (argument.startswith("-") or looks_like_setting(argument, tasks.usable()) or is_file)
