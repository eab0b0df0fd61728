"""What SLURM's variables say about this process, and requeueing its job."""

import os
import subprocess

import psutil

from plait.errors import require

FIRST_SPECIAL_STEP = 0xFFFFFFF0  # from here up: the batch script, or salloc's shell


def is_one_of_several_tasks() -> bool:
    """Whether srun started this process, beside others.

    sbatch and salloc give their one shell the job's task count too, but not a step of its own.
    `srun --pty` gives a step's first task a controlling terminal, at which someone types lone
    commands, and which `nohup` leaves in place.
    """
    environ = os.environ
    step = environ.get("SLURM_STEP_ID") or environ.get("SLURM_STEPID", "")
    in_step = step.isdecimal() and int(step) < FIRST_SPECIAL_STEP
    typed = "SLURM_PTY_PORT" in environ and psutil.Process().terminal() is not None
    return in_step and not typed and _tasks() > 1


def _tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))


def as_torchrun_variables() -> dict[str, str]:
    from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

    environ = os.environ
    layout = environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # such as 8(x2), or 3,1
    require(
        "," not in layout,
        f"srun started {layout} tasks on its nodes. Give each the same, with --ntasks-per-node.",
    )
    nodes = int(environ.get("SLURM_STEP_NUM_NODES") or environ.get("SLURM_NNODES", "1"))
    hosts = environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_NODELIST", "127.0.0.1")
    # Jobs that share a node have near numbers, and so have the steps of one job.
    job, step = (int(environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    port = 15_000 + (job + 1_009 * step) % 10_000
    return {
        "MASTER_ADDR": environ.get("MASTER_ADDR")
        or SLURMEnvironment.resolve_root_node_address(hosts),
        "MASTER_PORT": environ.get("MASTER_PORT") or str(port),
        "RANK": environ["SLURM_PROCID"],
        "WORLD_SIZE": str(_tasks()),
        "LOCAL_RANK": environ["SLURM_LOCALID"],
        "LOCAL_WORLD_SIZE": str(_tasks() // nodes),
        "GROUP_RANK": environ.get("SLURM_NODEID", "0"),
    }


def requeue() -> None:
    """Put this job back in the queue, if it is one."""
    environ = os.environ
    job = environ.get("SLURM_JOB_ID")
    if "SLURM_ARRAY_TASK_ID" in environ:  # one member's plain id is also that of the whole array
        job = f"{environ['SLURM_ARRAY_JOB_ID']}_{environ['SLURM_ARRAY_TASK_ID']}"
    if job:
        subprocess.run(["scontrol", "requeue", job], check=False)
