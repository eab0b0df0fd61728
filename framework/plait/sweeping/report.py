"""A sweep's results: the table, results.csv and best.yaml."""

import csv
import io
from statistics import fmean
from typing import Any

from plait.config.compose import to_yaml
from plait.config.schema import SweepConfig, with_values
from plait.console import command, printable, stdout
from plait.errors import RunFailed
from plait.files import write_text
from plait.run.resuming import saved_config
from plait.sources.table import is_number
from plait.sweeping.pictures import draw_pictures
from plait.sweeping.results import Setting, describe, rankings, results_of, spell
from plait.sweeping.study import Study


def _cell(value: Any) -> Any:
    """A spreadsheet would take text that starts with one of these for a formula."""
    risky = (
        isinstance(value, str)
        and value.lstrip().startswith(("=", "+", "-", "@"))
        and not is_number(value)
    )
    return f"'{value}" if risky else value


def write_results(study: Study) -> None:
    results = results_of(study)
    standings = {
        trial.number: {
            "group": number,
            "rank": rank,
            "mean": fmean(setting.values),
            "std": setting.spread,
        }
        for number, group in enumerate(rankings(results), 1)
        for rank, setting in enumerate(group, 1)
        for trial in setting.trials
    }
    text = io.StringIO()
    columns = ["trial", "status", *study.space.dimensions]
    columns += ["metric", "value", "mean", "std", "rank", "group"]
    writer = csv.DictWriter(text, [*columns, "steps", "planned_steps", "folder", "reason"])
    writer.writeheader()
    for each in results:
        row = {"trial": each.number, "status": each.status, **each.parameters, "value": each.value}
        row |= {"metric": each.history.get("monitor"), "planned_steps": each.history.get("steps")}
        row |= {
            "steps": each.steps,
            "folder": study.run_folder(each.number).path.name,
            "reason": each.reason,
        }
        writer.writerow(
            {key: _cell(value) for key, value in (row | standings.get(each.number, {})).items()}
        )
    # Excel reads Chinese only after a byte-order mark, which other readers would rather not have.
    mark = "" if text.getvalue().isascii() else "\ufeff"
    write_text(study.folder / "results.csv", mark + text.getvalue())


def report(study: Study) -> None:
    write_results(study)
    results = results_of(study)
    groups = rankings(results)
    if not groups:
        raise RunFailed(
            f"Every trial failed. The first: {results[0].reason}\nTheir logs are in "
            f"{study.folder / 'logs'}"
        )
    draw_pictures(study, results, groups)
    lines = [""]
    if groups[1:]:
        lines += [
            "These trials differ in tokenizer, task or what is scored, so their scores are "
            "not comparable.",
            "Each group is ranked on its own.",
            "",
        ]
    for number, group in enumerate(groups, 1):
        name = f"best-{number}" if groups[1:] else "best"
        lines += [*_table(group), "", f"Rerun the best: {_write_best(study, group[0], name)}", ""]
    lines += [describe(each) for each in results if each.status == "failed"]
    if pruned := [each for each in results if each.status == "pruned"]:
        saved = sum(each.history["steps"] - each.steps for each in pruned)
        planned = sum(each.history.get("steps", 0) for each in results)
        lines.append(
            f"Pruning stopped {len(pruned)} of {len(results)} trials and saved {saved:,} of "
            f"{planned:,} steps."
        )
    lines.append(f"Sweep folder: {study.folder} (results.csv, parameters.png, curves.png)")
    stdout.print(printable("\n".join(lines)))


def _table(group: list[Setting]) -> list[str]:
    metric = group[0].trials[0].history["monitor"]
    if any(each.spread is not None for each in group):
        metric += " (mean ± std)"
    rows = [["rank", "trial", metric, "settings"]]
    for rank, setting in enumerate(group[:20], 1):
        score, settings = f"{fmean(setting.values):.4f}", spell(setting.parameters)
        if setting.spread is not None:
            score += f" ± {setting.spread:.4f}"
        if setting.failures:
            settings += f" ({setting.failures} failed)"
        trials = ",".join(str(each.number) for each in setting.trials)
        rows.append([str(rank), trials, score, settings])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _write_best(study: Study, setting: Setting, name: str) -> str:
    choose = min if setting.trials[0].history["minimise"] else max
    config = saved_config(
        study.run_folder(choose(setting.trials, key=lambda each: each.value or 0).number)
    )
    alone = {"run_dir": None, "sweep": SweepConfig(), "score_test": study.space.config.score_test}
    write_text(study.folder / f"{name}.yaml", to_yaml(with_values(config, alone)))
    return command("train", "--config-dir", study.folder, "--config-name", name)
