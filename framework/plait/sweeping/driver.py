"""The loop that starts trials, watches them, and records how they end."""

import signal
import time
from pathlib import Path

from optuna.trial import Trial

from plait.config.compose import Request
from plait.config.overrides import split
from plait.console import command, progress_bar, say, stderr
from plait.engine.folder import RunFolder, holding, new_folder_for
from plait.engine.processes.children import on_stop_signals
from plait.errors import RunFailed, require
from plait.sweeping.jobs import Cluster, ClusterJob, LocalJob, share_of_machine
from plait.sweeping.report import report, write_results
from plait.sweeping.results import describe, results_of
from plait.sweeping.space import JOURNAL, read_space
from plait.sweeping.study import OFF_IN_TRIALS, Study


def sweep(request: Request) -> None:
    space = read_space(request)
    launcher = [each for each in request.overrides if split(each)[0].startswith("hydra")]
    space.base = space.base.without("run_dir", *(split(each)[0] for each in launcher))
    launched = any(
        split(each)[0] == "hydra/launcher" and split(each)[1] != "basic" for each in launcher
    )
    require(
        not launched or space.config.sweep.name == "grid",
        "A launcher takes a grid only: a search needs each result before it draws again. Run the "
        "search inside one job, with sweep.parallel=N.",
    )
    folder = Path(space.config.run_dir or new_folder_for(space.config, "sweep")).expanduser()
    require(
        RunFolder(folder).is_unused() or (folder / JOURNAL).exists(),
        f"run_dir={folder} is not empty, and holds no sweep. Name another run_dir.",
    )
    with holding(folder):
        study = Study(space, folder)
        done = sum(each.status != "running" for each in results_of(study))
        kept = f", of which {done} are done" if done else ""
        say(f"Sweeping {', '.join(space.dimensions)}: {study.size} trials in {folder}{kept}")
        driver = Driver(study, Cluster(launcher, folder) if launched else None)
        with on_stop_signals(driver.interrupt):
            driver.run()
        if driver.signal:
            again = request.without("run_dir").plus(f"run_dir={folder}").arguments()
            name = signal.Signals(driver.signal).name
            raise RunFailed(
                f"Stopped by {name}. To continue:\n  {command('train', '-m', *again)}",
                128 + driver.signal,
            )
        report(study)


class Driver:
    def __init__(self, study: Study, cluster: Cluster | None) -> None:
        self.study, self.cluster = study, cluster
        self.running: dict[int, tuple[Trial, LocalJob | ClusterJob]] = {}  # by slot
        self.pruned: set[int] = set()
        self.signal = 0

    def interrupt(self, number: int) -> None:
        self.signal = number

    def run(self) -> None:
        study = self.study
        with progress_bar() as bar:
            job = bar.add_task("Trials", total=study.size, detail="")
            while self._fill_slots():
                if stderr.is_closed:
                    self.signal = self.signal or signal.SIGPIPE
                if self.cluster and not self.signal:
                    self.cluster.tend()
                for slot in list(self.running):
                    self._watch(slot)
                results = results_of(study)
                going = [
                    f"{each.number}: step {each.steps:,}"
                    for each in results
                    if each.status == "running"
                ]
                done = len(results) - len(going)
                bar.update(
                    job, completed=done, detail=f"{done}/{study.size}  {', '.join(going[:3])}"
                )
                time.sleep(0.25)

    def _fill_slots(self) -> bool:
        study, config = self.study, self.study.space.config
        for slot in range(study.size if self.cluster else config.sweep.parallel):
            if slot in self.running or self.signal:
                continue
            if not (trial := study.next_trial()):
                break
            folder = study.run_folder(trial.number)
            if folder.metrics.exists():  # it finished unrecorded, so it only reports again
                request = Request([f"resume={folder.path}"])
            else:  # the same arguments again continue an unfinished run
                own = "sweep.name=grid", f"run_dir={folder.path}"
                off = (f"{key}=false" for key in OFF_IN_TRIALS)
                point = study.parameters(study.optuna.get_trials(deepcopy=False)[trial.number])
                request = study.space.request(point).plus(*own, *off)
            arguments = ["train", *request.arguments()]
            log = study.folder / "logs" / f"{folder.path.name}.log"
            environment = study.trial_environment()
            job = (
                self.cluster.add(arguments, log, environment)
                if self.cluster
                else LocalJob(arguments, log, environment | share_of_machine(config, slot))
            )
            self.running[slot] = trial, job
            write_results(study)
            say(describe(results_of(study)[trial.number]))
        return bool(self.running)

    def _watch(self, slot: int) -> None:
        trial, job = self.running[slot]
        outcome = job.outcome()
        if outcome is None:
            if trial.number not in self.pruned and self.study.prunes(trial):
                self.pruned.add(trial.number)
                job.stop()
            if self.signal:
                job.stop()
            return
        del self.running[slot]
        if trial.number not in self.pruned:
            if self.signal and outcome:
                return  # interrupted: it stays open, to be taken up again
            self.study.record(trial, outcome)
        write_results(self.study)
        say(describe(results_of(self.study)[trial.number]))
