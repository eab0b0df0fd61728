"""How a process finds its place on a cluster, from stand-ins for what it would see there."""

import os
import socket
from unittest import mock

import pytest
import torch

import plait
from plait.config.schema import TrainerConfig
from plait.engine.processes.world import joining, started_by_launcher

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
    monkeypatch.setattr("psutil.Process.terminal", lambda _: "/dev/pts/0" if terminal else None)
    assert started_by_launcher() == bool(sizes)
    found = os.environ.get("WORLD_SIZE"), os.environ.get("LOCAL_WORLD_SIZE")
    assert found == (sizes or (None, None))


def test_nodes_with_unequal_numbers_of_tasks_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", STEP | {"SLURM_STEP_TASKS_PER_NODE": "3,1"})
    with pytest.raises(plait.PlaitError, match="--ntasks-per-node"):
        started_by_launcher()


@pytest.mark.parametrize(
    ("rank", "own_name", "named", "interface"),
    [
        (0, "127.0.1.1", None, "fast0"),
        (1, "127.0.1.1", None, "fast0"),
        (1, "10.0.0.2", None, None),
        (1, "127.0.1.1", "mine0", "mine0"),
    ],
)
def test_gloo_does_not_listen_on_loopback_across_nodes(
    rank, own_name, named, interface, monkeypatch
):
    """node0 is 10.0.0.1 to the other node, and 127.0.1.1 to itself."""
    own, store = f"10.0.0.{rank + 1}", torch.distributed.HashStore()
    if rank == 0:
        store.set("plait/first node", "10.0.0.1")
    names = {"node0": "10.0.0.1" if rank else own_name, socket.gethostname(): own_name}
    route = mock.MagicMock()
    route().__enter__().getsockname.return_value = own, 0
    interfaces = {"lo": "127.0.0.1", "slow0": "192.168.0.5", "fast0": own}
    variables = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    variables |= {"MASTER_ADDR": "node0", "MASTER_PORT": 1, "GLOO_SOCKET_IFNAME": named}
    environ = {key: str(each) for key, each in variables.items() if each is not None}
    stand_ins = {
        "os.environ": environ,
        "socket.getaddrinfo": lambda host, *_, **__: [(0, 0, 0, "", (names[host], 0))],
        "socket.socket": route,
        "psutil.net_if_addrs": lambda: {
            name: [mock.Mock(address=each)] for name, each in interfaces.items()
        },
        "torch.distributed.rendezvous": lambda _: iter([(store, rank, 2)]),
        "torch.distributed.init_process_group": mock.Mock(),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(name, stand_in)
    with joining(TrainerConfig(accelerator="cpu")):
        assert environ.get("GLOO_SOCKET_IFNAME") == interface
    if interface == "fast0":
        route().__enter__().connect.assert_called_once_with(("10.0.0.1", 1))
