"""Checks of an encoder and a task together, on made-up rows."""

import copy
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait.checks.encoder import (
    FIRST_ORDINARY,
    VOCABULARY,
    close,
    expect,
    gradients,
    same_gradients,
)
from plait.config.schema import TokenizerConfig
from plait.contract.encoder_spec import Direction
from plait.contract.registry import tasks
from plait.contract.rows import Example, Row, Target
from plait.contract.task import Batch
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait.engine.probe import probe
from plait.errors import PlaitError
from plait.model.folder import read_model, save_model
from plait.model.model import Blueprint, Model
from plait.tokenization.learning import learn_tokenizer

WORDS = [f"w{number}" for number in range(VOCABULARY - FIRST_ORDINARY)]
LABELS = ("one", "two", "three")
MAX_LENGTH = 32


def build(encoder: dict[str, Any], task: dict[str, Any] | None, direction: Direction) -> Model:
    tokenizer = learn_tokenizer(TokenizerConfig("word"), WORDS, 0)
    labelled = task and tasks[task["name"]].target in (Target.LABEL, Target.TAGS)
    torch.manual_seed(0)
    blueprint = Blueprint(
        encoder, task, direction, tokenizer, VOCABULARY, MAX_LENGTH, LABELS if labelled else ()
    )
    model = Model(blueprint).eval()
    if task:
        model.task.initialise(model.head, examples_for(model, 64, seed=9), True)
    return model


def examples_for(
    model: Model, count: int, seed: int = 0, lengths: tuple[int, int] = (6, 14)
) -> list[Example]:
    """Random words with random targets: there is nothing in them to learn."""
    generator, target = np.random.default_rng(seed), model.task.target

    def draw(names: Sequence[str], size: int) -> list[str]:
        return [names[number] for number in generator.integers(len(names), size=size)]

    examples: list[Example] = []
    while len(examples) < count:
        rows = []
        for number in range(count):
            words = draw(WORDS, int(generator.integers(*lengths)))
            row = Row(" ".join(words), number=number)
            if model.task.needs_pairs:
                row = row._replace(text_pair=" ".join(draw(WORDS, len(words))))
            if target is Target.TAGS:
                row = row._replace(words=words, tags=draw(LABELS, len(words)))
            elif target is not Target.NONE:
                row = row._replace(
                    label=str(generator.normal()) if target is Target.NUMBER else draw(LABELS, 1)[0]
                )
            rows.append(row)
        prepared = list(model.task.prepare(rows))
        expect(prepared, "prepare gave no examples for rows of ordinary words.")
        examples += prepared
    return examples[:count]


def batches_of(
    model: Model, examples: list[Example], size: int | None = None, seed: int = 0
) -> Sequence[Batch]:
    seeds = [(seed, number) for number in range(len(examples))]
    return Collator(model.task, True, size)(Selection(examples, seeds)).batches


def _sums(model: Model, batches: Sequence[Batch]) -> tuple[Tensor, Tensor]:
    """Each named loss's sum and count."""
    outputs = [model.task.forward(model.encoder, model.head, batch).losses for batch in batches]
    names = list(batches[0].counts)
    sums = torch.stack([torch.stack([each[name] for each in outputs]).sum() for name in names])
    return sums, torch.tensor(
        [float(sum(batch.counts[name] for batch in batches)) for name in names]
    )


def _mean(model: Model, batches: Sequence[Batch]) -> Tensor:
    sums, counts = _sums(model, batches)
    return (sums / counts.clamp(min=1e-9)).sum()


def check_losses(model: Model) -> None:
    batches = batches_of(model, examples_for(model, 8))
    try:
        probe(model, batches[0])
    except PlaitError as error:
        raise AssertionError(str(error)) from None
    found = gradients(model, _mean(model, batches))
    idle = [name for name, each in found.items() if each is None and name.startswith("head.")]
    expect(not idle, f"No gradient reaches {', '.join(idle)}. Use it in forward, or freeze it.")
    expect(
        any(each is not None for name, each in found.items() if name.startswith("encoder.")),
        "No gradient reaches the encoder. Usually its output is detached.",
    )


def check_collation(model: Model) -> None:
    examples = examples_for(model, 8)
    expect(
        examples == examples_for(model, 8),
        "prepare gives other examples each time, and it is cached. Move the randomness to draw.",
    )
    untouched = copy.deepcopy(examples)
    (one,), (other,) = batches_of(model, examples), batches_of(model, examples)
    expect(
        examples == untouched
        and torch.equal(one.tokens.ids, other.tokens.ids)
        and all(torch.equal(each, other.targets[name]) for name, each in one.targets.items()),
        "The same examples and seeds give another batch, so resuming and several devices would "
        "change the run. Draw only from the generator given to draw, and change no example in "
        "place.",
    )


def check_additive(model: Model) -> None:
    examples = examples_for(model, 8)
    whole, parts = (_sums(model, batches_of(model, examples, size)) for size in (None, 3))
    expect(
        all(map(close, whole, parts))
        and same_gradients(*(gradients(model, each[0].sum()) for each in (whole, parts))),
        "Losses or counts do not add up across micro-batches. Usually the loss is a mean (use "
        'reduction="sum") or counts padding. If rows interact by design, set couples_rows.',
    )


def check_few_targets(model: Model) -> None:
    # Rows of one word, alone, with several draws: for a masking task most have no target.
    examples = examples_for(model, 8, lengths=(1, 2))
    for batch in batches_of(model.train(), examples, 1):
        sums, counts = _sums(model, [batch])
        found = [each for each in gradients(model, sums.sum()).values() if each is not None]
        expect(
            all(each.isfinite().all() for each in (sums, *found)) and not sums[counts == 0].any(),
            "A batch with one short row or no target gives a loss that is not finite, or not zero "
            "where its count is. Usually a mean is taken over nothing.",
        )


def check_saving(model: Model) -> None:
    batches = batches_of(model, examples_for(model, 8))
    _fit(model, lambda _: batches, 2)
    with tempfile.TemporaryDirectory() as folder:
        save_model(model, Path(folder, "model"), 0)
        torch.manual_seed(1)
        loaded = read_model(Path(folder, "model"))
    expect(
        close(_mean(model, batches), _mean(loaded, batches)),
        "The model changes when saved and loaded. Usually a tensor is a plain attribute: make it "
        "an nn.Parameter, or use register_buffer.",
    )


def _fit(
    model: Model, batches: Callable[[int], Sequence[Batch]], steps: int, goal: float = -math.inf
) -> float:
    optimizer = torch.optim.Adam(model.train().parameters(), model.encoder.learning_rate(False))
    for step in range(steps):
        loss = _mean(model, batches(step))
        if loss < goal:
            break
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    model.eval()
    return loss.item()


def check_fits(model: Model) -> None:
    batches = batches_of(model, examples_for(model, 8))
    start = _mean(model, batches).item()
    end = _fit(model, lambda _: batches, 200, goal=start / 3)
    expect(
        end < start / 3,
        f"200 steps on one batch took its loss only from {start:.3g} to {end:.3g}. Usually an "
        "output is squashed or detached, or the targets do not line up with the outputs.",
    )


def check_chance(model: Model) -> None:
    held_out = batches_of(model, examples_for(model, 128, seed=1), 8)
    start = _mean(model, held_out).item()
    _fit(
        model, lambda step: batches_of(model, examples_for(model, 8, seed=step + 10), seed=step), 80
    )
    end = _mean(model, held_out).item()
    # A badly scaled new model starts above chance, so hold it to an even guess as well.
    chance = min(start, math.log(len(model.blueprint.labels) or len(WORDS)))
    expect(
        end > 0.7 * chance,
        f"On fresh random data the loss fell to {end:.3g}, where chance is about {chance:.3g}: "
        "the answer leaks into the input. Usually targets are not shifted or not masked.",
    )


def pairing_checks(model: Model) -> list[Callable[[Model], None]]:
    additive = [] if model.task.couples_rows else [check_additive]
    return [
        check_losses,
        check_collation,
        *additive,
        check_few_targets,
        check_saving,
        check_fits,
        check_chance,
    ]
