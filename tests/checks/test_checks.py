"""Every built-in passes, and every check rejects a plugin that is broken in its own way."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import plait
from helpers import SEARCH_TASKS, TASKS, untrained_model
from plait import EncoderOutput
from plait.checks import encoder as alone
from plait.checks import pairing as together
from plait.checks.fakes import examples_for

BUILT_IN = ["basic_rnn", "lstm", "gru", "bert", "modernbert", "mpnet", "transformers", *TASKS]


@pytest.mark.parametrize("name", BUILT_IN + SEARCH_TASKS)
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


class LeaksInTraining(Sound):
    def hidden(self, tokens, state=None):
        hidden = super().hidden(tokens)
        return hidden + hidden.roll(-1, 1) if self.training else hidden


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
    (alone.check_causal, LeaksInTraining, "future leaks"),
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
        check(Sound().eval(), 20)
    with pytest.raises(AssertionError, match=message):
        check(broken().eval(), 20)


def averaged(forward, encoder, head, batch):
    output = forward(encoder, head, batch)
    return output._replace(
        losses={name: loss / batch.counts[name] for name, loss in output.losses.items()}
    )


def misnamed(forward, *arguments):
    return plait.TaskOutput({"other": sum(forward(*arguments).losses.values())})


def own_randomness(draw, example, generator, *when):
    return draw(example, np.random.default_rng(random.getrandbits(32)), *when)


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


def uncut(prepare, rows):
    return [each | {"ids": each["ids"] * 2} for each in prepare(rows)]


def reading_an_exempt_option(prepare, rows):
    rate = prepare.__self__.config.mask_probability
    return [each | {"rate": rate} for each in prepare(rows)]


def keyed_by_numbers(prepare, rows):
    return [each | {"places": {0: 1}} for each in prepare(rows)]


def upside_down(score, *arguments):
    scores = score(*arguments)
    return scores | {"accuracy": 1 - scores["accuracy"]}


def reading_the_label(predict, encoder, head, rows, options):
    return [{"label": row.label} for row in rows if row.label]


def centred(represent, *inputs):
    vectors = represent(*inputs)
    return vectors - vectors.mean(0) / 2


BROKEN_TASKS = [
    (together.check_two_phases, "embedding", "represent", centred, "cut into micro-batches"),
    (together.check_length, "classification", "prepare", uncut, "tokens for a long row"),
    (together.check_cache, "mlm", "prepare", reading_an_exempt_option, "reads mask_probability"),
    (together.check_cache, "lm", "prepare", keyed_by_numbers, "not strings"),
    (together.check_metrics, "classification", "score", upside_down, "higher_is_better=True"),
    (together.check_metrics, "classification", "score", lambda *_: {}, "does not return"),
    (together.check_saving, "classification", "predict", reading_the_label, "for each row"),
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
    model = untrained_model("bert", task, "encoder.hidden_size=64", "encoder.num_layers=1")
    with pytest.raises(AssertionError, match=message):
        check(model)


def test_every_check_is_shown_to_fail():
    checks = {
        name for module in (alone, together) for name in vars(module) if name.startswith("check_")
    }
    assert checks == {case[0].__name__ for case in BROKEN_ENCODERS + BROKEN_TASKS}


class GatedMLP(plait.Encoder):
    """gMLP (Liu et al., 2021), whose weights across positions start near zero."""

    directions = (plait.Direction.BIDIRECTIONAL, plait.Direction.CAUSAL)

    @dataclass
    class Config:
        leaks_from: int | None = None  # the position from which it sees one token too far

    def __init__(self, config, spec):
        super().__init__()
        self.hidden_size, length = 48, spec.max_length
        self.embedding, self.norm = nn.Embedding(spec.vocab_size, 48), nn.LayerNorm(48)
        self.expand, self.contract = nn.Linear(48, 96), nn.Linear(48, 48)
        self.across = nn.Parameter(torch.empty(length, length).uniform_(-1e-5, 1e-5))
        seen = torch.ones(length, length).tril() if spec.causal else torch.ones(length, length)
        if config.leaks_from is not None:
            seen[config.leaks_from :] = torch.ones(length, length).tril(1)[config.leaks_from :]
        self.register_buffer("seen", seen, persistent=False)

    def forward(self, tokens):
        hidden, time = self.embedding(tokens.ids), tokens.ids.shape[1]
        inputs, gate = F.gelu(self.expand(hidden)).chunk(2, 2)
        across = (self.across * self.seen)[:time, :time]
        gate = 1 + across @ (self.norm(gate) * tokens.mask[..., None])
        hidden = hidden + self.contract(inputs * gate)
        return EncoderOutput(hidden, tokens.last(hidden))


def test_weights_that_start_near_zero_neither_hide_a_leak_nor_fail_a_sound_encoder(register):
    register(plait.encoders, "gmlp", GatedMLP)
    plait.check("gmlp")
    for place in (0, 70, 126):
        with pytest.raises(
            AssertionError, match=f"future leaks: changing tokens from {place + 1} "
        ):
            plait.check("gmlp", [f"encoder.leaks_from={place}"])


def test_the_checks_use_the_tokenizer_that_is_named(trained):
    folder = trained("bert", "classification").run_dir
    model = untrained_model("bert", "mlm", f"tokenizer.path={folder}")
    assert model.tokenizer.fingerprint == plait.load(folder).model.tokenizer.fingerprint
    ids = {token for each in examples_for(model, 8) for token in each["ids"]}
    assert len(ids) > 20
    assert model.tokenizer.unknown_id not in ids


def test_a_crf_passes():
    plait.check("token_classification", ["task.crf=true"])


def test_perturbing_opens_a_shut_gate_and_keeps_a_weight_positive():
    class Gated(Sound):
        def __init__(self):
            super().__init__()
            self.gate, self.scale = (
                nn.Parameter(torch.tensor(-20.0)),
                nn.Parameter(torch.full((16,), 0.01)),
            )

        def hidden(self, tokens, state=None):
            hidden = super().hidden(tokens) * self.scale.sqrt()
            return hidden + self.gate.sigmoid() * hidden.roll(-1, 1)

    alone.check_causal(Gated(), 20)
    alone.check_one_token(alone.perturbed(Gated()), 20)
    with pytest.raises(AssertionError, match="future leaks"):
        alone.check_causal(alone.perturbed(Gated()), 20)
