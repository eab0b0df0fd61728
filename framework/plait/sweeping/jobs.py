"""Running trials: here, sharing out the machine, or on a cluster through a Hydra launcher."""

import functools
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode

from plait.config.compose import Request, hydra_for
from plait.config.overrides import quote
from plait.config.schema import Config
from plait.console import printable
from plait.engine.processes.children import Child, cores
from plait.engine.processes.world import accelerator_of
from plait.files import write_text

LEASE_SECONDS = 20  # how long a launched trial goes on without a sign of life from the driver
Launch = tuple[list[str], Path, dict[str, str]]  # a trial's arguments, log and environment


class LocalJob:
    def __init__(self, arguments: list[str], log: Path, environment: dict[str, str]) -> None:
        log.parent.mkdir(exist_ok=True)
        with log.open("a") as output:
            self.child = Child(arguments, environment, output)
        self.log = log

    def stop(self) -> None:
        self.child.process.send_signal(signal.SIGTERM)

    def outcome(self) -> str | None:
        """None while it runs. Then the reason for its failure, or "" if there was none."""
        if self.child.process.poll() is None:
            return None
        message = str(self.child.failure()) if self.child.process.returncode else ""
        with self.log.open("a", encoding="utf-8") as output:
            print(printable(message), file=output)
        self.child.close()
        return message.strip().splitlines()[-1] if message.startswith("Traceback") else message


def share_of_machine(config: Config, slot: int) -> dict[str, str]:
    """The environment of one of `sweep.parallel` trials. GPUs are shared only if too few."""
    environment = {"SLURM_STEP_NUM_TASKS": "1"}  # wherever the driver runs, a trial starts alone
    devices, parallel = config.trainer.devices, config.sweep.parallel
    if parallel == 1:
        return environment
    environment["OMP_NUM_THREADS"] = str(max(1, cores() // parallel))
    # A list names the very GPUs that each trial is to use. The others may be someone else's.
    if accelerator_of(config.trainer) == "cuda" and not isinstance(devices, list):
        count = torch.cuda.device_count()
        named = os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = named.split(",") if named else list(map(str, range(count)))
        each = max(1, count // parallel) if devices in ("auto", -1) else devices
        own = (visible[(slot * each + n) % count] for n in range(each))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return environment


class Cluster:
    """Hands all of a grid's trials to the launcher at once, and hears of them through files."""

    def __init__(self, overrides: list[str], folder: Path) -> None:
        self.folder = folder.absolute() / "launcher"
        self.lease = self.folder / "lease"
        self.hydra = hydra_for(Request())
        overrides = [*overrides, f"hydra.sweep.dir={quote(str(self.folder))}"]
        self.config = self.hydra.compose_config("config", overrides, RunMode.MULTIRUN)
        self.trials: list[Launch] = []
        self.error = "Its job ended without a result."
        self.thread = threading.Thread(target=self._launch, daemon=True)

    def add(self, arguments: list[str], log: Path, environment: dict[str, str]) -> "ClusterJob":
        self.trials.append((arguments, log.absolute(), environment))
        log.with_suffix(".outcome").unlink(missing_ok=True)
        return ClusterJob(self, log.with_suffix(".outcome"))

    def tend(self) -> None:
        write_text(self.lease, str(time.time()))
        if self.thread.ident is None:
            self.thread.start()

    def _launch(self) -> None:
        from hydra._internal.callbacks import Callbacks

        try:
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=HydraContext(self.hydra.config_loader, Callbacks()),
                task_function=functools.partial(_run_launched, self.trials, self.lease),
                config=self.config,
            )
            launcher.launch([[f"+trial={number}"] for number in range(len(self.trials))], 0)
        except Exception as error:
            # The launcher stops waiting at the first job that dies, while others may be running.
            self.error = f"The launcher failed: {str(error).strip().splitlines()[0]}"
            alive = self.folder / "alive"
            seen = None
            while alive.exists() and seen != (seen := alive.read_text()):
                time.sleep(LEASE_SECONDS)


class ClusterJob:
    def __init__(self, cluster: Cluster, path: Path) -> None:
        self.cluster, self.path, self.stopped = cluster, path, False

    def stop(self) -> None:
        self.stopped = True
        self.cluster.lease.unlink(missing_ok=True)

    def outcome(self) -> str | None:
        over = self.stopped or not self.cluster.thread.is_alive()
        if self.path.exists():
            return self.path.read_text(encoding="utf-8")
        return self.cluster.error if over else None


def _run_launched(trials: list[Launch], lease: Path, config: Any) -> None:
    """The body of a launched job."""
    arguments, log, environment = trials[config.trial]
    job = LocalJob(arguments, log, environment)
    heard, heard_at, abandoned = "", time.monotonic(), False
    while (outcome := job.outcome()) is None:
        time.sleep(1)
        if os.environ.get("SLURM_PROCID", "0") == "0":
            lease.with_name("alive").write_text(str(time.time()))
        try:
            if heard != (heard := lease.read_text()):
                heard_at = time.monotonic()
        except FileNotFoundError:
            heard_at = -LEASE_SECONDS
        if time.monotonic() - heard_at > LEASE_SECONDS:
            abandoned = True
            job.stop()
    if not abandoned and os.environ.get("SLURM_PROCID", "0") == "0":
        write_text(log.with_suffix(".outcome"), outcome)
