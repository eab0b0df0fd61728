"""How each trial went, and the settings ranked by their trials."""

from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from plait.sweeping.study import Study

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
    def seconds(self) -> float | None:
        """Of training, as far as its last validation."""
        return round(self.history["validations"][-1]["seconds"], 2) if self.history else None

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
    def comparison_keys(self) -> set[str]:
        return {each.history["yardstick"] for each in self.trials}


def results_of(study: Study) -> list[TrialResult]:
    return [
        TrialResult(
            trial.number,
            STATUSES.get(trial.state.name, "running"),
            study.parameters(trial),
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
            group
            for group in groups
            if any(each.comparison_keys & setting.comparison_keys for each in group)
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
