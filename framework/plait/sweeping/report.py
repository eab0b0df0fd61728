"""A sweep's results: the table, results.csv and best.yaml."""

import csv
import io
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from plait.config.compose import to_yaml
from plait.config.schema import SweepConfig
from plait.console import command, printable, stdout
from plait.errors import RunFailed
from plait.files import write_text
from plait.reading.table import is_number
from plait.sweeping.study import Study
from plait.training.resuming import saved_config

STATUSES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


@dataclass
class TrialResult:
    number: int
    status: str
    parameters: dict[str, Any]
    value: float | None
    reason: str
    history: dict[str, Any]

    @property
    def steps(self) -> int:
        return int(self.history["validations"][-1]["step"]) if self.history else 0


@dataclass
class Setting:
    """The complete trials that differ in their seed alone."""

    parameters: dict[str, Any]
    trials: list[TrialResult] = field(default_factory=list)
    failures: int = 0  # of its other seeds

    @property
    def values(self) -> list[float]:
        return [each.value for each in self.trials if each.value is not None]

    @property
    def spread(self) -> float | None:
        return stdev(self.values) if len(self.trials) > 1 else None

    @property
    def yardsticks(self) -> set[str]:
        return {each.history["yardstick"] for each in self.trials}


def results_of(study: Study) -> list[TrialResult]:
    return [
        TrialResult(
            trial.number,
            STATUSES.get(trial.state.name, "running"),
            {key: trial.params[key] for key in study.space.dimensions if key in trial.params},
            trial.value,
            trial.user_attrs.get("reason", ""),
            study.history(trial.number) or {},
        )
        for trial in study.optuna.get_trials(deepcopy=False)
    ]


def rankings(results: list[TrialResult]) -> list[list[Setting]]:
    """Settings, best mean first, in one list for each set of comparable scores.

    One that failed on some seeds comes last, since its mean is of its lucky seeds.
    """
    settings: dict[str, Setting] = {}
    for result in results:
        parameters = {key: value for key, value in result.parameters.items() if key != "seed"}
        setting = settings.setdefault(str(parameters), Setting(parameters))
        if result.status == "complete":
            setting.trials.append(result)
        elif result.status == "failed":
            setting.failures += 1
    groups: list[list[Setting]] = []
    for setting in filter(lambda each: each.trials, settings.values()):
        shared = [
            group for group in groups if any(each.yardsticks & setting.yardsticks for each in group)
        ]
        if shared:
            shared[0].append(setting)
        else:
            groups.append([setting])
    for group in groups:
        sign = 1 if group[0].trials[0].history["minimise"] else -1
        group.sort(key=lambda each: (each.failures, sign * fmean(each.values)))
    return groups


def spell(parameters: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in parameters.items()
    )


def describe(result: TrialResult) -> str:
    score = "" if result.value is None else f": {result.history['monitor']} {result.value:.4f}"
    score += (
        f" after {result.steps:,} of {result.history['steps']:,} steps"
        if result.status == "pruned"
        else ""
    )
    reason = f": {result.reason}" if result.reason else ""
    return f"trial {result.number} ({spell(result.parameters)}) {result.status}{score}{reason}"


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
    columns = [
        "trial",
        "status",
        *study.space.dimensions,
        "metric",
        "value",
        "mean",
        "std",
        "rank",
        "group",
    ]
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
    write_text(
        study.folder / "results.csv", "\ufeff" * (not text.getvalue().isascii()) + text.getvalue()
    )


def report(study: Study) -> None:
    from plait.sweeping.pictures import draw_pictures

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
    seeded = any(each.spread is not None for each in group)
    rows = [
        [
            "rank",
            "trial",
            group[0].trials[0].history["monitor"] + " (mean ± std)" * seeded,
            "settings",
        ]
    ]
    for rank, setting in enumerate(group[:20], 1):
        score = f"{fmean(setting.values):.4f}" + (
            "" if setting.spread is None else f" ± {setting.spread:.4f}"
        )
        rows.append(
            [
                str(rank),
                ",".join(str(each.number) for each in setting.trials),
                score,
                spell(setting.parameters)
                + f" ({setting.failures} failed)" * bool(setting.failures),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _write_best(study: Study, setting: Setting, name: str) -> str:
    choose = min if setting.trials[0].history["minimise"] else max
    config = saved_config(
        study.run_folder(choose(setting.trials, key=lambda each: each.value or 0).number)
    )
    config.run_dir, config.sweep = None, SweepConfig()
    config.score_test = study.space.config.score_test
    write_text(study.folder / f"{name}.yaml", to_yaml(config))
    return command("train", "--config-dir", study.folder, "--config-name", name)
