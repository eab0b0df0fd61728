"""The sweep's record of trials, in Optuna's journal storage."""

import json
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution, distribution_to_json
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from plait.contract.registry import tasks
from plait.contract.task import is_minimised, main_metric
from plait.contract.tokenizer import vocabulary_fingerprint
from plait.data.corpus import DATA_VERSION, STUDY_DATA_VERSION
from plait.engine.comparison import COMPARISON_VERSION, comparison_key
from plait.engine.folder import RunFolder
from plait.errors import listing, require
from plait.files import read_json, replacing, write_json
from plait.model.blueprint import require_readable
from plait.run.resuming import located, saved_config
from plait.sweeping.growing import grown_from, settings_of
from plait.sweeping.space import JOURNAL, Space, first_sound
from plait.tokenization.loading import read_backend

STUDY_VERSION = 1
STAGES = 20  # trials differ in length, so they are compared at equal shares of it
OFF_IN_TRIALS = ("score_test", "refit")  # left to the rerun of the best


class _Unlocked:
    """The folder's lock already keeps out other writers. Optuna's would outlive a killed one."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _mend_journal(path: Path) -> None:
    """Drop a line that a crash cut short. Optuna would join the next one to it, and then fail."""
    if not path.exists():
        return
    lines = path.read_bytes().splitlines(keepends=True)
    cut = next((number for number, line in enumerate(lines) if not _is_whole(line)), None)
    if cut is None:
        return
    # Each attempt to open the study has added a line that creates it, and that means nothing.
    require(
        all(line.startswith(b'{"op_code":0,') for line in lines[cut + 1 :]),
        f"{path}, line {cut + 1} is damaged, and trials follow it. Restore the file from a copy.",
    )
    with replacing(path) as file:
        file.writelines(lines[:cut])


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


class Study:
    def __init__(self, space: Space, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.folder, self.options = space, folder, space.config.sweep
        task = tasks[space.config.task["name"]]
        minimise = is_minimised(task, space.config.monitor or main_metric(task))
        _mend_journal(folder / JOURNAL)
        self.optuna = optuna.create_study(
            study_name="plait",
            storage=JournalStorage(JournalFileBackend(str(folder / JOURNAL), _Unlocked())),  # type: ignore[arg-type]
            direction="minimize" if minimise else "maximize",
            pruner=optuna.pruners.MedianPruner(self.options.startup_trials, STAGES // 5),
            load_if_exists=True,
        )
        self._require_same_sweep()
        for trial in self.optuna.get_trials(deepcopy=False):
            self._renew_comparison_key(trial.number)
        self.grid = space.grid() if self.options.name == "grid" else None
        self.size = (
            len(self.grid) if self.grid else max(self.options.trials, len(self.optuna.trials))
        )
        self._interrupted = self.optuna.get_trials(states=[TrialState.RUNNING])

    def _require_same_sweep(self) -> None:
        space, known = self.space, self.optuna.user_attrs.get("sweep")
        keys = dict.fromkeys([*(known["space"] if known else ()), *space.dimensions])
        order = [key for key in keys if key in space.dimensions]
        if order != list(space.dimensions):  # it decides which trial's settings are recorded
            space.dimensions = {key: space.dimensions[key] for key in order}
            space.config = first_sound(space.base, space.dimensions)
        ranges = {key: distribution_to_json(each) for key, each in self.space.dimensions.items()}
        data_version = known.get("data_version", 1) if known else DATA_VERSION
        settings = settings_of(self.space.config, data_version)
        if "sweep" not in self.optuna.user_attrs:
            described = {"format_version": STUDY_VERSION, "space": ranges, "settings": settings}
            self.optuna.set_user_attr("sweep", described | {"data_version": DATA_VERSION})
        saved = self.optuna.user_attrs["sweep"]
        require_readable(saved, self.folder / JOURNAL, STUDY_VERSION)
        changed = [
            key for key in ranges | saved["space"] if ranges.get(key) != saved["space"].get(key)
        ]
        renewed, growth = saved, changed and grown_from(saved, self.space)
        if growth:
            renewed = saved | {"space": ranges, "settings": settings}
            renewed["implied"] = saved.get("implied", {}) | growth.implied
            changed, settings = [], growth.settings
        changed = changed or [
            key for key in saved["settings"] if saved["settings"][key] != settings.get(key)
        ]
        require(
            not changed,
            f"{self.folder} holds a sweep with a different search space or settings: "
            f"{listing(changed)}. Repeat its command, or name another run_dir. A grid may gain "
            "values, but must keep those that it has, and null for a key that was left to Plait.",
        )
        if growth:
            self.optuna.set_user_attr("sweep", renewed)
        # Only a grid that has grown has this: what its first trials took for keys added since.
        self.implied: dict[str, str] | None = renewed.get("implied")

    def _renew_comparison_key(self, number: int) -> None:
        """So that trials from before an upgrade are ranked with those after it."""
        folder, history = self.run_folder(number), self.history(number)
        if not history or history.get("yardstick_version") == COMPARISON_VERSION:
            return
        tokenizer = folder.model / "tokenizer.json"
        if folder.config.exists() and tokenizer.exists():
            fingerprint = vocabulary_fingerprint(read_backend(tokenizer))
            history["yardstick"] = comparison_key(located(saved_config(folder)), fingerprint)
            write_json(folder.history, history | {"yardstick_version": COMPARISON_VERSION})

    def trial_environment(self) -> dict[str, str]:
        """All trials hold out their rows by the rules that the first did, so that they compare."""
        return {STUDY_DATA_VERSION: str(self.optuna.user_attrs["sweep"].get("data_version", 1))}

    def run_folder(self, number: int) -> RunFolder:
        return RunFolder(self.folder / f"trial-{number:03}")

    def history(self, number: int) -> dict[str, Any] | None:
        path = self.run_folder(number).history
        return read_json(path) if path.exists() else None

    def parameters(self, trial: FrozenTrial) -> dict[str, Any]:
        known = (self.implied or {}) | trial.system_attrs.get("fixed_params", {}) | trial.params
        return {key: known[key] for key in self.space.dimensions if key in known}

    def scores(self, number: int) -> dict[str, float]:
        """The validation metrics of a trial's model or, if it did not finish, its latest ones."""
        finished, history = self.run_folder(number).metrics, self.history(number)
        found = history["validations"][-1] | {"seconds": None} if history else {}
        found = read_json(finished)["validation"] if finished.exists() else found
        return {name: value for name, value in found.items() if isinstance(value, float)}

    def _next_point(self, grid: list[dict[str, Any]]) -> dict[str, Any]:
        tried = {str(self.parameters(each)) for each in self.optuna.get_trials(deepcopy=False)}
        return next(point for point in grid if str(point) not in tried)

    def next_trial(self) -> Trial | None:
        """An interrupted trial, or a new one, with all its parameters."""
        count = len(self.optuna.get_trials(deepcopy=False))
        waiting = self.optuna.get_trials(states=[TrialState.WAITING])
        number = self._interrupted[0].number if self._interrupted else count
        # A seed for each trial: with one for the sweep, a restart would repeat the first draws.
        seed = (self.space.config.seed * 100_003 + number) % 2**32
        startup = self.options.startup_trials if self.options.name == "tpe" else self.size
        self.optuna.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup)
        if self._interrupted:
            trial = Trial(self.optuna, self._interrupted.pop(0)._trial_id)
        elif waiting or count < self.size:
            if self.grid and not waiting:
                self.optuna.enqueue_trial(self._next_point(self.grid))
            trial = self.optuna.ask()
        else:
            return None
        if self.implied is not None:  # Optuna refuses a choice whose values have changed
            return trial
        for key, each in self.space.dimensions.items():
            if isinstance(each, CategoricalDistribution):
                trial.suggest_categorical(key, each.choices)
            elif isinstance(each, IntDistribution):
                trial.suggest_int(key, each.low, each.high, step=each.step, log=each.log)
            else:
                trial.suggest_float(key, each.low, each.high, log=each.log)  # type: ignore[attr-defined]
        return trial

    def prunes(self, trial: Trial) -> bool:
        """Pass on the trial's new validation scores. If they lag, record it as pruned."""
        history = self.history(trial.number)
        if self.grid or not self.options.prune or not history:
            return False
        known = set(self.optuna.get_trials(deepcopy=False)[trial.number].intermediate_values)
        for validation in history["validations"]:
            stage, value = (
                round(STAGES * validation["step"] / history["steps"]),
                validation.get(history["monitor"]),
            )
            if stage not in known and value is not None:
                known.add(stage)
                trial.report(value, stage)
                if history["validations"][-1]["step"] < history["steps"] and trial.should_prune():
                    self.optuna.tell(trial, state=TrialState.PRUNED)
                    return True
        return False

    def record(self, trial: Trial, reason: str) -> None:
        """Close a trial whose process has ended. `reason` is why, should it have no result."""
        folder, history = self.run_folder(trial.number), self.history(trial.number)
        if history and folder.metrics.exists():
            self.prunes(trial)  # its last scores are the yardstick for later trials
            if self.optuna.get_trials(deepcopy=False)[trial.number].state.is_finished():
                return
            value = read_json(folder.metrics)["validation"].get(history["monitor"])
            if value is not None:
                self.optuna.tell(trial, value)
                return
            reason = f"Its validation {history['monitor']} is undefined."
        trial.set_user_attr("reason", reason)
        self.optuna.tell(trial, state=TrialState.FAIL)
