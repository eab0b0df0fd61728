"""How a process finds its place on a cluster, from stand-ins for what it would see there."""

import os

import pytest

import plait
from plait.processes.world import started_by_launcher

JOB = {"SLURM_JOB_ID": "9", "SLURM_NTASKS": "4", "SLURM_NNODES": "2", "SLURM_NODELIST": "n[1-2]"}
FIRST = JOB | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_NAME": "job"}
STEP = FIRST | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
SHELL = {"SLURM_JOB_NAME": "interactive", "SLURM_PTY_PORT": "1"}


@pytest.mark.parametrize(
    ("variables", "terminal", "sizes"),
    [
        pytest.param(FIRST, False, None, id="sbatch, old"),
        pytest.param(FIRST | {"SLURM_JOB_START_TIME": "1"}, False, None, id="sbatch"),
        pytest.param(JOB | {"SLURM_JOB_NAME": "mine"}, True, None, id="salloc"),
        pytest.param(STEP | {"SLURM_STEP_ID": "4294967290"}, False, None, id="salloc's own step"),
        pytest.param(STEP | {"SLURM_PTY_PORT": "1"}, True, None, id="srun --pty"),
        pytest.param(STEP | {"SLURM_STEP_NUM_TASKS": "1"}, False, None, id="srun -n1"),
        pytest.param(STEP, False, ("4", "2"), id="srun"),
        pytest.param(STEP | SHELL, False, ("4", "2"), id="srun in salloc"),
        pytest.param(
            STEP | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"},
            False,
            ("2", "2"),
            id="srun on part of the job",
        ),
    ],
)
def test_only_sruns_tasks_are_ranks(variables, terminal, sizes, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.setattr(os, "isatty", lambda _: terminal)
    assert started_by_launcher() == bool(sizes)
    found = os.environ.get("WORLD_SIZE"), os.environ.get("LOCAL_WORLD_SIZE")
    assert found == (sizes or (None, None))


def test_nodes_with_unequal_numbers_of_tasks_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", STEP | {"SLURM_STEP_TASKS_PER_NODE": "3,1"})
    with pytest.raises(plait.PlaitError, match="--ntasks-per-node"):
        started_by_launcher()
