"""Choosing a plugin's checks from what it declares, and running them."""

import copy
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from plait.checks.encoder import check_shapes, encoder_checks
from plait.checks.pairing import build, check_losses, pairing_checks
from plait.config.compose import Request, compose
from plait.contract.registry import encoders, not_found, tasks
from plait.errors import require
from plait.model.model import choose_direction

# An encoder meets one task of each kind that it can serve, and a task one encoder.
PARTNER_TASKS = ("lm", "mlm", "classification")
PARTNER_ENCODER = ("encoder=bert", "encoder.hidden_size=64", "encoder.num_layers=1")


class Outcome(NamedTuple):
    name: str
    problem: str | None


def check(name: str, overrides: Sequence[str] = ()) -> None:
    """Run the checks of `plait check`, as from a test. Raises AssertionError if any fails."""
    failed = [each for each in run_checks(name, overrides) if each.problem]
    if failed:
        raise AssertionError("\n".join(f"{each.name}: {each.problem}" for each in failed))


def run_checks(name: str, overrides: Sequence[str] = ()) -> Iterator[Outcome]:
    known = encoders.names() + tasks.names()
    if name not in known:
        encoders.explain_failure(name)
        raise not_found("plugin", name, known)
    with torch.random.fork_rng(devices=[]):
        if name in encoders.names():
            yield from _check_encoder([f"encoder={name}", *overrides])
        if name in tasks.names():
            own = any(each.startswith("encoder=") for each in overrides)
            yield from _check_pair([*(() if own else PARTNER_ENCODER), f"task={name}", *overrides])


def _check_encoder(overrides: list[str]) -> Iterator[Outcome]:
    options = compose(Request(overrides)).encoder
    plugin, sound = encoders[options["name"]], True
    require(plugin.directions, f"The encoder {plugin.name} declares no directions.")
    for direction in plugin.directions:
        model = build(options, None, direction)
        for outcome in _run(
            direction, encoder_checks(model.encoder, model.blueprint.encoder_spec), model.encoder
        ):
            sound = sound and not outcome.problem
            yield outcome
    for task in PARTNER_TASKS if sound else ():  # otherwise they would repeat the same fault
        if set(tasks[task].directions) & set(plugin.directions):
            yield from _check_pair([*overrides, f"task={task}"])


def _check_pair(overrides: list[str]) -> Iterator[Outcome]:
    config = compose(Request(overrides))
    encoder, task = encoders[config.encoder["name"]], tasks[config.task["name"]]
    model = build(config.encoder, config.task, choose_direction(encoder, task))
    yield from _run(f"{encoder.name} on {task.name}", pairing_checks(model), model)


def _run(context: str, checks: Sequence[Callable[[Any], None]], subject: Any) -> Iterator[Outcome]:
    for each in checks:
        problem = None
        try:
            each(copy.deepcopy(subject))
        except AssertionError as error:
            problem = str(error) or traceback.format_exc()
        except Exception:
            problem = traceback.format_exc()
        yield Outcome(f"{each.__name__.removeprefix('check_')} ({context})", problem)
        if problem and each in (check_shapes, check_losses):
            return  # nothing else can be judged
