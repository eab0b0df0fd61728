"""Every built-in passes, and every check rejects a plugin that is broken in its own way."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import plait
from plait import EncoderOutput
from plait.checks import encoder as alone
from plait.checks import pairing as together

BUILT_IN = [
    "basic_rnn",
    "lstm",
    "gru",
    "bert",
    "modernbert",
    "lm",
    "mlm",
    "classification",
    "regression",
    "token_classification",
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_passes(name):
    plait.check(name, ["encoder.hidden_size=64"])


class Sound(plait.Encoder):
    name, hidden_size = "sound", 16

    def __init__(self):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(40, 16), nn.GRU(16, 16, batch_first=True)

    def hidden(self, tokens, state=None):
        return self.gru(self.embedding(tokens.ids), None if state is None else state[None])[0]

    def forward(self, tokens, state=None):
        hidden = self.hidden(tokens, state)
        return EncoderOutput(hidden, tokens.last(hidden), tokens.last(hidden))


def changing(**fields):
    """An encoder whose outputs are spoiled by functions of the tokens and the sound output."""

    class Spoiled(Sound):
        def forward(self, tokens, state=None):
            output = super().forward(tokens, state)
            return output._replace(
                **{name: spoil(tokens, output.sequence_output) for name, spoil in fields.items()}
            )

    return Spoiled


class Unused(Sound):
    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(2, 2)


class Unlisted(Sound):
    def hidden(self, tokens, state=None):
        return nn.Linear(16, 16)(super().hidden(tokens))


class OffByOne(Sound):
    def select(self, tokens, positions):
        return super().select(tokens, (positions - 1).clamp(min=0))


class Detached(Sound):
    def select(self, tokens, positions):
        output = super().select(tokens, positions)
        return output._replace(sequence_output=output.sequence_output.detach())


class PicksTheFirst(Sound):
    def pick(self, tokens, positions):
        return super().pick(tokens, positions * 0)


def in_float32_only(tokens, hidden):
    return torch.zeros(hidden.shape).index_add(
        0, torch.arange(len(hidden)), F.linear(hidden, torch.eye(16))
    )


BROKEN_ENCODERS = [
    (alone.check_shapes, changing(sequence_output=lambda _, h: h.transpose(0, 1)), "batch, time"),
    (
        alone.check_repeatable,
        changing(pooled_output=lambda _, h: F.dropout(h[:, 0])),
        "two outputs",
    ),
    (alone.check_padding, changing(pooled_output=lambda _, h: h[:, -1]), "pooled_output changes"),
    (
        alone.check_padding,
        changing(sequence_output=lambda _, h: h - h.mean(0)),
        "sequence_output changes",
    ),
    (
        alone.check_causal,
        changing(sequence_output=lambda _, h: h + 0.01 * h.roll(-1, 1)),
        "future leaks",
    ),
    (alone.check_bidirectional, Sound, "Later tokens"),
    (alone.check_pooled, changing(pooled_output=lambda _, h: h[:, 0]), "does not depend"),
    (alone.check_gradients, Unused, "spare.weight"),
    (alone.check_gradients, Unlisted, "optimiser cannot see"),
    (alone.check_select, OffByOne, "other outputs"),
    (alone.check_select, PicksTheFirst, "pick gives other outputs"),
    (alone.check_select, Detached, "other gradients"),
    (alone.check_state, changing(state=lambda _, h: h[:, -1]), "carried state"),
    (
        alone.check_one_token,
        changing(pooled_output=lambda t, h: h.sum(1) / (t.mask.sum(1, True) - 1)),
        "one token",
    ),
    (alone.check_bf16, changing(sequence_output=in_float32_only), "bf16"),
]


@pytest.mark.parametrize(("check", "broken", "message"), BROKEN_ENCODERS)
def test_a_broken_encoder_is_caught(check, broken, message):
    if broken is not Sound:
        check(Sound().eval())
    with pytest.raises(AssertionError, match=message):
        check(broken().eval())


def averaged(forward, encoder, head, batch):
    output = forward(encoder, head, batch)
    return output._replace(
        losses={name: loss / batch.counts[name] for name, loss in output.losses.items()}
    )


def misnamed(forward, *arguments):
    return plait.TaskOutput({"other": sum(forward(*arguments).losses.values())})


def own_randomness(draw, example, generator, training):
    return draw(example, np.random.default_rng(random.getrandbits(32)), training)


def unsaved(forward, encoder, head, batch):
    head.noise = getattr(head, "noise", 1 + torch.rand(()))
    output = forward(encoder, head, batch)
    return output._replace(losses={name: loss * head.noise for name, loss in output.losses.items()})


def blind(forward, encoder, head, batch):
    return forward(
        encoder, head, batch._replace(tokens=batch.tokens._replace(ids=batch.tokens.ids * 0))
    )


def unshifted(collate, examples):
    batch = collate(examples)
    return batch._replace(targets={"next": batch.tokens.ids[batch.tokens.mask]})


BROKEN_TASKS = [
    (together.check_losses, "lm", "forward", misnamed, "for each of its counts"),
    (together.check_collation, "mlm", "draw", own_randomness, "another batch"),
    (together.check_additive, "lm", "forward", averaged, "do not add up"),
    (together.check_few_targets, "mlm", "forward", averaged, "not finite"),
    (together.check_saving, "classification", "forward", unsaved, "saved and loaded"),
    (together.check_fits, "lm", "forward", blind, "200 steps"),
    (together.check_chance, "lm", "collate", unshifted, "leaks"),
]


@pytest.mark.parametrize(("check", "task", "method", "spoil", "message"), BROKEN_TASKS)
def test_a_broken_task_is_caught(check, task, method, spoil, message, monkeypatch):
    plugin = plait.tasks[task]
    sound = getattr(plugin, method)
    monkeypatch.setattr(
        plugin, method, lambda self, *arguments: spoil(sound.__get__(self), *arguments)
    )
    model = together.build(
        {"name": "bert", "hidden_size": 64, "num_layers": 1}, {"name": task}, plugin.directions[0]
    )
    with pytest.raises(AssertionError, match=message):
        check(model)


def test_every_check_is_shown_to_fail():
    checks = {
        name for module in (alone, together) for name in vars(module) if name.startswith("check_")
    }
    assert checks == {case[0].__name__ for case in BROKEN_ENCODERS + BROKEN_TASKS}
