"""Joining the process group, over an interface that the other nodes can reach."""

import ipaddress
import os
import socket

import psutil
import torch.distributed as dist


def join_group(backend: str, several_nodes: bool) -> None:
    """gloo listens on whatever the host's name resolves to, which on many systems is loopback."""
    if not several_nodes:
        dist.init_process_group(backend)
        return
    store, rank, size = next(dist.rendezvous("env://"))  # type: ignore[attr-defined]
    if rank == size - 1:  # the first node may know even its own name as loopback
        store.set("plait/first node", _resolved(os.environ["MASTER_ADDR"]))
    if "GLOO_SOCKET_IFNAME" not in os.environ and _is_loopback(socket.gethostname()):
        interface = _interface_towards(store.get("plait/first node").decode())
        if interface:
            os.environ["GLOO_SOCKET_IFNAME"] = interface
    group_store = dist.PrefixStore("default_pg", store)  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=group_store, rank=rank, world_size=size)


def _resolved(host: str) -> str:
    return str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(_resolved(host)).is_loopback
    except socket.gaierror:  # gloo falls back to loopback then
        return True


def _interface_towards(address: str) -> str | None:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, int(os.environ["MASTER_PORT"])))  # sends nothing, but is routed
        own = probe.getsockname()[0]
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address.partition("%")[0] == own for entry in entries):
            return str(name)
    return None
