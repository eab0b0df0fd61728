"""Choosing a plugin's checks from what it declares, and running them."""

import copy
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import torch
from omegaconf import OmegaConf

from plait.checks.encoder import check_shapes, encoder_checks, perturbed
from plait.checks.fakes import build
from plait.checks.pairing import check_losses, pairing_checks
from plait.config.compose import Request, compose
from plait.contract.discovery import explain_failure
from plait.contract.registry import encoders, not_found, tasks
from plait.errors import PlaitError, require
from plait.model.blueprint import choose_direction


class Outcome(NamedTuple):
    name: str
    problem: str | None


def _partners(kind: str) -> list[str]:
    listed: Any = OmegaConf.create(resources.files("plait_conf").joinpath("check.yaml").read_text())
    return list(listed[kind])


def check(name: str, overrides: Sequence[str] = ()) -> None:
    """Run the checks of `plait check`, as from a test. Raises AssertionError if any fails."""
    failed = [each for each in run_checks(name, overrides) if each.problem]
    if failed:
        raise AssertionError("\n".join(f"{each.name}: {each.problem}" for each in failed))


def run_checks(name: str, overrides: Sequence[str] = ()) -> Iterator[Outcome]:
    known = encoders.names() + tasks.names()
    if name not in known:
        explain_failure(name)
        raise not_found("plugin", name, known)
    with torch.random.fork_rng(devices=[]):
        if name in encoders.names():
            yield from _check_encoder([f"encoder={name}", *overrides])
        if name in tasks.names():
            own = any(each.startswith("encoder=") for each in overrides)
            partner = [] if own else _partners("encoder")
            yield from _check_pair([*partner, f"task={name}", *overrides], of_task=True)


def _check_encoder(overrides: list[str]) -> Iterator[Outcome]:
    config = compose(Request(overrides))
    plugin, sound = encoders[config.encoder["name"]], True
    require(plugin.directions, f"The encoder {plugin.name} declares no directions.")
    for direction in plugin.directions:
        model = build(config, direction, with_task=False)
        spec = model.blueprint.encoder_spec
        checks = encoder_checks(model.encoder, spec)
        for outcome in _run(direction, checks, perturbed(model.encoder), spec.max_length):
            sound = sound and not outcome.problem
            yield outcome
    for task in _partners("tasks") if sound else ():  # otherwise they would repeat the same fault
        if set(tasks[task].directions) & set(plugin.directions):
            yield from _check_pair([*overrides, f"task={task}"], of_task=False)


def _check_pair(overrides: list[str], of_task: bool) -> Iterator[Outcome]:
    config = compose(Request(overrides))
    require(not config.is_pretrained, "The checks build a new encoder. Name a plugin.")
    encoder, task = encoders[config.encoder["name"]], tasks[config.task["name"]]
    model = build(config, choose_direction(encoder, task))
    yield from _run(f"{encoder.name} on {task.name}", pairing_checks(model, of_task), model)


def _run(
    context: str, checks: Sequence[Callable[..., None]], subject: Any, *more: Any
) -> Iterator[Outcome]:
    for each in checks:
        problem = None
        try:
            each(copy.deepcopy(subject), *more)
        except (AssertionError, PlaitError) as error:
            problem = str(error) or traceback.format_exc()
        except Exception:
            problem = traceback.format_exc()
        yield Outcome(f"{each.__name__.removeprefix('check_')} ({context})", problem)
        if problem and each in (check_shapes, check_losses):
            return  # nothing else can be judged
