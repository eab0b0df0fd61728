"""A sweep's results: the table, results.csv and best.yaml."""

from statistics import fmean

from plait.config.compose import to_yaml
from plait.config.schema import SweepConfig, with_values
from plait.console import command, printable, stdout
from plait.errors import RunFailed
from plait.files import write_text
from plait.run.baseline import PREFIX
from plait.run.resuming import saved_config
from plait.spreadsheets import write_csv
from plait.sweeping.pictures import draw_pictures
from plait.sweeping.results import Setting, describe, rankings, results_of, spell
from plait.sweeping.study import OFF_IN_TRIALS, Study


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
    columns = ["trial", "status", *study.space.dimensions]
    columns += ["metric", "value", "mean", "std", "rank", "group"]
    ending = ["seconds", "steps", "planned_steps", "folder", "reason"]
    rows, metrics = [], list[str]()
    for each in results:
        scores = study.scores(each.number)
        metrics += scores
        row = {"trial": each.number, "status": each.status, **each.parameters, "value": each.value}
        row |= {"metric": each.history.get("monitor"), "planned_steps": each.history.get("steps")}
        row |= {
            "seconds": each.seconds,
            "steps": each.steps,
            "folder": study.run_folder(each.number).path.name,
            "reason": each.reason,
        }
        rows.append(scores | row | standings.get(each.number, {}))
    columns += [name for name in dict.fromkeys(metrics) if name not in columns + ending]
    write_csv(study.folder / "results.csv", columns + ending, rows)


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
        lines += [*_table(group), *_doubts(study, group), *_linear_lead(study, group[0]), ""]
        lines += [f"Rerun the best: {_write_best(study, group[0], name)}", ""]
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


def _doubts(study: Study, group: list[Setting]) -> list[str]:
    """A line on a winner that other seeds might not have chosen."""
    if len(group) < 2 or group[1].failures:
        return []
    lead = abs(fmean(group[0].values) - fmean(group[1].values))
    spreads = [each.spread for each in group[:2] if each.spread is not None]
    if not lead:
        return ["The first two have the same score."]
    if not spreads and study.space.config.branch:  # which keeps its parent's seed
        return [f"The winner leads by {lead:.4f} on one seed, which may be luck."]
    if not spreads:
        check = "Add seed=0,1,2 and the same run_dir" if study.grid else "Try a grid of seed=0,1,2"
        return [f"The winner leads by {lead:.4f} on one seed, which may be luck. {check}."]
    if lead <= max(spreads):
        return [
            f"The winner's lead of {lead:.4f} is within the seeds' spread of {max(spreads):.4f}, "
            "so the first two may be equally good."
        ]
    return []


def _linear_lead(study: Study, best: Setting) -> list[str]:
    history = best.trials[0].history
    linear = [study.scores(n.number).get(PREFIX + history["monitor"]) for n in best.trials]
    known = [each for each in linear if each is not None]
    if known and (fmean(known) - fmean(best.values)) * (-1 if history["minimise"] else 1) > 0:
        return [
            f"Even the winner loses to TF-IDF and a linear model, which score {fmean(known):.4f}."
        ]
    return []


def _write_best(study: Study, setting: Setting, name: str) -> str:
    choose = min if setting.trials[0].history["minimise"] else max
    config = saved_config(
        study.run_folder(choose(setting.trials, key=lambda each: each.value or 0).number)
    )
    alone = {"run_dir": None, "sweep": SweepConfig()}
    alone |= {key: getattr(study.space.config, key) for key in OFF_IN_TRIALS}
    write_text(study.folder / f"{name}.yaml", to_yaml(with_values(config, alone)))
    return command("train", "--config-dir", study.folder, "--config-name", name)
