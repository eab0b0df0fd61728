"""Checks of an encoder and a task together, on made-up rows."""

import copy
import dataclasses
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait.checks.encoder import close, expect, gradients, same_gradients
from plait.checks.fakes import WORDS, batches_of, examples_for, rows_for
from plait.contract.batch import Batch, Records
from plait.contract.rows import Example
from plait.contract.task import Task, main_metric, predicts
from plait.contract.two_phases import TwoPhaseTask
from plait.data.examples import cache_options, to_json
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait.engine.lanes import Lanes
from plait.engine.probe import probe
from plait.engine.processes.world import World
from plait.errors import PlaitError
from plait.model.folder import read_model, save_model
from plait.model.model import Model


def _sums(model: Model, batches: Sequence[Batch]) -> tuple[Tensor, Tensor]:
    """Each named loss's weighted sum, and its count."""
    outputs = [model.task.forward(model.encoder, model.head, batch).losses for batch in batches]
    weights = model.task.loss_weights(batches[0].progress)
    sums = [sum(each[name] for each in outputs) * weights.get(name, 1) for name in outputs[0]]
    counts = [float(sum(batch.counts[name] for batch in batches)) for name in outputs[0]]
    return torch.stack(sums), torch.tensor(counts)  # type: ignore[arg-type]


def _mean(model: Model, batches: Sequence[Batch], part: int | slice = slice(None)) -> Tensor:
    sums, counts = _sums(model, batches)
    return (sums / counts.clamp(min=1e-9))[part].sum()


def check_losses(model: Model) -> None:
    examples = examples_for(model, 8)
    batches = batches_of(model, examples)
    try:
        probe(model, batches_of(model, examples, training=False)[0], batches)
    except PlaitError as error:
        raise AssertionError(str(error)) from None
    found = gradients(model, _mean(model, batches))
    reached = [name for name, each in found.items() if each is not None]
    idle = [name for name in found if name not in reached and not name.startswith("encoder.")]
    expect(not idle, f"No gradient reaches {', '.join(idle)}. Use it in forward, or freeze it.")
    expect(
        any(name.startswith("encoder.") for name in reached),
        "No gradient reaches the encoder. Usually its output is detached.",
    )


def _long_examples(model: Model, task: Task) -> list[Example]:
    """Of rows that are both shorter and longer than the limit."""
    length = model.blueprint.max_length
    rows = rows_for(model, 4, lengths=(length + 1, 2 * length))
    return [*task.prepare(rows_for(model, 4)), *task.prepare(rows)]


def check_length(model: Model) -> None:
    longest = max(len(each["ids"]) for each in _long_examples(model, model.task))
    expect(
        longest <= model.blueprint.max_length,
        f"prepare gives {longest} tokens for a long row, where spec.max_length is "
        f"{model.blueprint.max_length}. Cut it, as self.inputs does, or make windows of it.",
    )


def _other_values(value: Any) -> Iterator[Any]:
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from (type(value)(each) for each in (value / 2, value * 2, value + 1))
    else:
        yield from (f"{value}x", 1, 7)


def check_cache(model: Model) -> None:
    task = model.task
    made = {
        "prepare": _long_examples(model, task),
        "parse": [row.values for row in rows_for(model, 8)],
    }
    for method, values in made.items():
        expect(
            json.loads(to_json(values)) == _as_lists(values),
            f"What {method} gives is not the same once it is cached as JSON. Usually a dict has "
            "keys that are not strings.",
        )
    stored = to_json(made["prepare"])
    for name in dataclasses.asdict(task.config).keys() - cache_options(task).keys():
        for value in _other_values(getattr(task.config, name)):
            try:
                other = type(task)(dataclasses.replace(task.config, **{name: value}), task.spec)
            except (PlaitError, TypeError, ValueError):
                continue  # no value that a user could give
            expect(
                to_json(_long_examples(model, other)) == stored,
                f"prepare reads {name}, so a change of it would be served a stale cache. Take it "
                "out of training_options.",
            )


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_lists(each) for key, each in value.items()}
    return list(map(_as_lists, value)) if isinstance(value, list | tuple | np.ndarray) else value


def check_collation(model: Model) -> None:
    examples = examples_for(model, 8)
    expect(
        to_json(examples) == to_json(examples_for(model, 8)),
        "prepare gives other examples each time, and it is cached. Move the randomness to draw.",
    )
    untouched = to_json(examples)
    (one,), (other,) = batches_of(model, examples), batches_of(model, examples)
    expect(
        to_json(examples) == untouched
        and torch.equal(one.tokens.ids, other.tokens.ids)
        and all(torch.equal(each, other.targets[name]) for name, each in one.targets.items()),
        "The same examples and seeds give another batch, so resuming and several devices would "
        "change the run. Draw only from the generator given to draw, and change no example in "
        "place.",
    )


def check_additive(model: Model) -> None:
    examples = _long_examples(model, model.task)
    whole, parts = (_sums(model, batches_of(model, examples, size)) for size in (None, 3))
    expect(
        all(map(close, whole, parts))
        and same_gradients(*(gradients(model, each[0].sum()) for each in (whole, parts))),
        "Losses or counts do not add up across micro-batches. Usually the loss is a mean (use "
        'reduction="sum") or counts padding. If rows interact by design, write a TwoPhaseTask.',
    )


def check_two_phases(model: Model) -> None:
    examples = _long_examples(model, model.task)
    seeds = [(0, number) for number in range(len(examples))]
    step = Collator(model.task, True, 3)(Selection(examples, seeds), 0.5)
    ((whole, divided),) = Lanes(World(torch.device("cpu"))).run(model, step)
    plain = model.task.forward(model.encoder, model.head, whole)
    one, other = (torch.stack(list(each.losses.values())) for each in (plain, divided))
    expect(
        close(one, other) and same_gradients(*(gradients(model, n.sum()) for n in (one, other))),
        "The loss changes when the step is cut into micro-batches. Usually represent reads the "
        "padding or the other sequences. Compare sequences in loss.",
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
    _fit(model, lambda _: _mean(model, batches), 2)
    with tempfile.TemporaryDirectory() as folder:
        save_model(model, Path(folder, "model"), 0)
        torch.manual_seed(1)
        loaded = read_model(Path(folder, "model"))
    if predicts(model.task):
        expect(len(_predictions(loaded)) == 3, "predict must return one JSON object for each row.")
    loaded.add_parts()
    loaded.parts.load_state_dict(model.parts.state_dict())
    loaded.eval()
    expect(
        close(_mean(model, batches), _mean(loaded, batches)),
        "The model changes when saved and loaded. Usually a tensor is a plain attribute: make it "
        "an nn.Parameter, or use register_buffer.",
    )


@torch.no_grad()
def _predictions(model: Model) -> Any:
    """As a user gets them: with no targets in the rows, and without the task's parts."""
    task, blank = model.task, {name: None for name, n in model.fields.items() if n.is_target}
    rows = [task.prompt(row).changed(**blank) for row in rows_for(model, 3)]
    return json.loads(json.dumps(task.predict(model.encoder, model.head, rows, task.Options())))


def _fit(
    model: Model, loss_at: Callable[[int], Tensor], steps: int, goal: float = -math.inf
) -> float:
    trainable = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(trainable, model.encoder.learning_rate(False))
    for step in range(steps):
        loss = loss_at(step)
        if loss < goal:
            break
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
    model.eval()
    return loss.item()


def check_fits(model: Model) -> None:
    """Each loss alone, since two may pull against each other."""
    batches = batches_of(model, examples_for(model, 8))
    for part in range(len(batches[0].counts)):
        _expect_to_fit(copy.deepcopy(model).train(), batches, part)


def _expect_to_fit(model: Model, batches: Sequence[Batch], part: int) -> None:
    start = _mean(model, batches, part).item()
    end = _fit(model, lambda _: _mean(model, batches, part), 200, goal=start / 3) if start else 0
    expect(
        end <= start / 3,
        f"200 steps on one batch took a loss only from {start:.3g} to {end:.3g}. Usually an "
        "output is squashed or detached, or the targets do not line up with the outputs.",
    )


def check_metrics(model: Model) -> None:
    """Learn one batch by heart, and see which way each metric goes."""
    task, rows = model.task, rows_for(model, 16)
    (batch,) = batches_of(model, list(task.prepare(rows)), training=False)

    @torch.no_grad()
    def scored() -> dict[str, Any]:
        output = task.forward(model.encoder, model.head, batch)
        losses = {name: float(n) / (batch.counts[name] or 1) for name, n in output.losses.items()}
        records = Records(output.records, rows)
        return {"loss": sum(losses.values())} | task.score(model.head, records, losses)

    before = scored()
    expect(
        main_metric(task) in before,
        f"The first of its metrics is {main_metric(task)}, which score does not return.",
    )
    _fit(
        model, lambda _: _mean(model, [batch]), 200, goal=_mean(model.train(), [batch]).item() / 10
    )
    after = scored()
    for name, metric in task.metrics.items():
        if before.get(name) is not None and after.get(name) is not None:
            gain = after[name] - before[name]
            wrong_way = gain < 0 if metric.higher_is_better else gain > 0
            expect(
                not wrong_way or after["loss"] > before["loss"] / 3,
                f"{name} went from {before[name]:.3g} to {after[name]:.3g} as the loss fell, yet "
                f"it has higher_is_better={metric.higher_is_better}. The worst would be kept.",
            )


def check_chance(model: Model) -> None:
    held_out = batches_of(model, examples_for(model, 128, seed=1), 8)

    def fresh_loss(step: int) -> Tensor:
        return _mean(model, batches_of(model, examples_for(model, 8, seed=step + 10), seed=step))

    _fit(model, fresh_loss, 80)
    end = _mean(model, held_out).item()
    blind = _mean(model, [_scrambled(model, batch) for batch in held_out]).item()
    chance = min(blind, math.log(len(WORDS)))  # a badly scaled model does worse than an even guess
    expect(
        end > 0.7 * chance or end >= chance,
        f"On fresh random data the loss fell to {end:.3g}, where chance is about {chance:.3g}: "
        "the answer leaks into the input. Usually targets are not shifted or not masked.",
    )


def _scrambled(model: Model, batch: Batch) -> Batch:
    """With its ordinary tokens shuffled among their places, and its targets as they were."""
    ids = batch.tokens.ids.clone()
    ordinary = torch.from_numpy(~model.tokenizer.is_special)[ids]
    ids[ordinary] = ids[ordinary][torch.randperm(int(ordinary.sum()))]
    return batch._replace(tokens=batch.tokens._replace(ids=ids))


def pairing_checks(model: Model, of_task: bool) -> list[Callable[[Model], None]]:
    """Those of the task alone are left out where it is only an encoder's partner."""
    checks = [check_losses]
    if of_task:
        checks += [check_collation, check_length, check_cache, check_metrics]
    checks.append(check_two_phases if isinstance(model.task, TwoPhaseTask) else check_additive)
    return [*checks, check_few_targets, check_saving, check_fits, check_chance]
