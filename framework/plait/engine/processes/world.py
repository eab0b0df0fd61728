"""The processes that share a run. Plait's launcher and torchrun describe them the same way."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from plait.config.schema import TrainerConfig
from plait.engine.processes import slurm
from plait.engine.processes.network import join_group
from plait.errors import PlaitError, require

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in order of rank."""
        gathered: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(gathered, value)
        return gathered

    def add_up(self, values: list[float]) -> list[float]:
        """Sums over all processes. They travel between hosts' memories, so no GPU waits."""
        if self.size == 1:
            return values
        total: Tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total)
        return total.tolist()

    def add_up_tensor(self, tensor: Tensor) -> Tensor:
        """The same in place, on the device."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor


def accelerator_of(config: TrainerConfig) -> str:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if config.accelerator == "auto":
        return "cuda" if available["cuda"] else "cpu"
    wanted = {"gpu": "mps" if available["mps"] else "cuda"}.get(
        config.accelerator, config.accelerator
    )
    require(
        available.get(wanted, True),
        f"trainer.accelerator={config.accelerator}, but torch finds no such device here. "
        "Use trainer.accelerator=cpu, or install a build of torch that supports it.",
    )
    return wanted


def device_numbers(config: TrainerConfig) -> list[int]:
    """The devices to use on this machine."""
    on_gpus = accelerator_of(config) == "cuda"
    present = torch.cuda.device_count() if on_gpus else 1
    devices = present if config.devices in ("auto", -1) else config.devices
    numbers = list(range(devices)) if isinstance(devices, int) else devices
    require(
        isinstance(numbers, list)
        and numbers
        and all(isinstance(n, int) and n >= 0 for n in numbers),
        f"trainer.devices={devices} must be a count, a list of GPU numbers such as [0,2], or auto.",
    )
    require(
        not on_gpus or max(numbers) < present,
        f"trainer.devices={devices}, but this machine shows {present} GPU(s).",
    )
    return list(numbers)


def started_by_launcher() -> bool:
    """Whether this process is already one of a group. SLURM's variables become torchrun's."""
    if "RANK" not in os.environ and slurm.is_one_of_several_tasks():
        os.environ.update(slurm.as_torchrun_variables())
    return "RANK" in os.environ and "LOCAL_WORLD_SIZE" in os.environ


@contextmanager
def joining(config: TrainerConfig) -> Iterator[World]:
    """This process's place among the others. The group stays open, for a script's next run."""
    world = _join(config)
    try:
        yield world
    except BaseException:
        if world.device.type == "cuda":  # NCCL would wait for ranks that wait for this one
            atexit.unregister(_leave)
        raise


def _leave() -> None:
    """End gloo's threads. One that frees a tensor while Python shuts down aborts the process."""
    if dist.is_initialized():
        gc.collect()  # the threads last as long as any finished run refers to the group
        dist.destroy_process_group()


def _join(config: TrainerConfig) -> World:
    kind, numbers = accelerator_of(config), device_numbers(config)
    if not started_by_launcher():
        if config.num_nodes > 1:
            raise PlaitError(
                f"trainer.num_nodes={config.num_nodes} needs torchrun or srun to start it."
            )
        return World(torch.device(kind if kind == "cpu" else f"{kind}:{numbers[0]}"))
    rank, size, local_rank, local_size = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    require(
        len(numbers) in (1, local_size) and config.num_nodes in (1, size // local_size),
        f"The launcher started {local_size} process(es) on each of {size // local_size} node(s), "
        "which trainer.devices or trainer.num_nodes contradicts. Leave both unset.",
    )
    device = torch.device("cpu")
    if kind == "cuda":
        numbers = numbers if len(numbers) == local_size else list(range(torch.cuda.device_count()))
        require(
            local_size <= len(numbers),
            f"{local_size} processes cannot share {len(numbers)} GPU(s).",
        )
        device = torch.device("cuda", numbers[local_rank])
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        join_group("cpu:gloo,cuda:nccl" if kind == "cuda" else "gloo", size > local_size)
        atexit.register(_leave)
    return World(device, rank, size, local_size)
