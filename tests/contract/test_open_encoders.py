"""Encoders, optimisers and schedules that the core has never heard of."""

import re
from dataclasses import dataclass

import pytest
import torch
import transformers
from torch import nn

import plait
from helpers import ROOT, train, untrained_model
from plait.checks.fakes import batches_of, examples_for
from plait.data.corpus import STUDY_DATA_VERSION

CODE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)


def optimiser_of(run):
    return torch.load(run.run_dir / "checkpoints/last.ckpt", weights_only=True)["optimizer"]


@pytest.mark.usefixtures("register")
def test_the_docs_transformer_optimiser_and_schedule_work(corpora, cli):
    for source in CODE[2:]:
        exec(source, {"__name__": __name__})
    plait.check("pre_norm", ["encoder.hidden_size=64"])
    settings = "optim=rmsprop", "optim.alpha=0.9", "optim.schedule=power", "optim.exponent=3"
    run = train("encoder=pre_norm", *corpora["mlm"], *settings, "optim.lr=0.01", "optim.warmup=0")
    group = optimiser_of(run)["param_groups"][0]
    assert (group["alpha"], group["lr"]) == (0.9, pytest.approx(0.01 / 12**3))
    assert plait.train([f"resume={run.run_dir}", "trainer.max_steps=13"]).metrics["step"] == 13
    assert cli("train", "optim=rmsprop", "optim.momentum=0.5").refuses("no key optim.momentum")


def encoder_with(body, run):
    class Own(plait.Encoder):
        directions = (plait.Direction.CAUSAL,)

        @dataclass
        class Config:
            hidden_size: int = 32

        def __init__(self, config, spec):
            super().__init__()
            self.hidden_size, self.embedding = 32, nn.Embedding(spec.vocab_size, 32)
            self.body = body(spec)

        def forward(self, tokens):
            hidden = run(self.body, self.embedding(tokens.ids))
            return plait.EncoderOutput(hidden, tokens.last(hidden))

    return Own


def stock_transformer(spec):
    layer = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)


@pytest.mark.parametrize(
    ("body", "run"),
    [
        (stock_transformer, lambda body, hidden: body(hidden)),
        (lambda _: nn.GRU(32, 32, 3, batch_first=True), lambda body, hidden: body(hidden)[0]),
    ],
)
def test_layer_decay_finds_nested_layers(body, run, register, corpora, monkeypatch):
    register(plait.encoders, "own", encoder_with(body, run))
    settings = "encoder=own", *corpora["classification"], "optim.layer_decay=0.5"
    groups = optimiser_of(train(*settings, "trainer.max_steps=1"))["param_groups"]
    assert {group["scale"] for group in groups} == {1, 0.5, 0.25, 0.125, 0.0625}
    monkeypatch.setenv(STUDY_DATA_VERSION, "1")  # its checkpoints hold the groups of that time
    groups = optimiser_of(train(*settings, "trainer.max_steps=1"))["param_groups"]
    assert {group["scale"] for group in groups} == {1, 0.5}


def test_layer_decay_with_no_layers_to_find_is_refused(register, corpora):
    register(plait.encoders, "own", encoder_with(lambda _: nn.Linear(32, 32), nn.Linear.forward))
    with pytest.raises(plait.PlaitError, match=r"blocks\(\)"):
        train("encoder=own", *corpora["classification"], "optim.layer_decay=0.5")


def test_an_encoder_sized_by_the_length_is_fine_tuned_on_shorter_rows(register, corpora):
    def add_places(table, hidden):
        return hidden + table.weight[: hidden.shape[1]]

    register(
        plait.encoders, "own", encoder_with(lambda n: nn.Embedding(n.max_length, 32), add_places)
    )
    source = train("encoder=own", *corpora["lm"]).run_dir
    for length in (12, 24):
        start = "encoder=pretrained", f"encoder.path={source}", *corpora["classification"]
        source = train(*start, f"data.max_length={length}").run_dir
        assert plait.load(source).model.tokenize(["the cat " * 20]).lengths == (length,)
    assert plait.load(source, max_length=8).predict("the cat " * 20)
    with pytest.raises(plait.PlaitError, match="built for 24 tokens"):
        train(*start, "data.max_length=30")
    with pytest.raises(plait.PlaitError, match="built for 24 tokens"):
        plait.load(source, max_length=30)


@pytest.mark.parametrize("task", ["mlm", "classification", "question_answering"])
@pytest.mark.parametrize("encoder", ["lstm", "bert", "modernbert"])
def test_every_weight_is_used_through_its_modules_call(encoder, task):
    model, called = untrained_model(encoder, task).train(), set()
    for name, module in model.named_modules():
        module.register_forward_hook(lambda *_, name=name: called.add(name))
    (batch,) = batches_of(model, examples_for(model, 4))
    sum(model.task.forward(model.encoder, model.head, batch).losses.values()).backward()
    used = {name.rpartition(".")[0] for name, n in model.named_parameters() if n.grad is not None}
    assert used | {"encoder", "head", "encoder.layers.0"} <= called


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_a_quantiser_replaces_every_linear_layer(encoder, trained):
    model = plait.load(trained(encoder, "classification").run_dir, "cpu").model
    small, tokens = torch.ao.quantization.quantize_dynamic(model), model.tokenize(["the old cat"])
    assert not any(isinstance(each, nn.Linear) for each in small.modules())
    torch.testing.assert_close(small(tokens).logits, model(tokens).logits, atol=0.05, rtol=0)


@pytest.mark.parametrize("encoder", ["bert", "modernbert"])
def test_each_layers_states_are_those_of_transformers(encoder, trained, cli):
    run = trained(encoder, "classification", "encoder.pooler=cls").run_dir
    assert cli("export", run, "out").status == 0
    model = plait.load(run, "cpu").model
    tokens = model.tokenize(["the old cat is here", "soup"])
    peer = transformers.AutoModel.from_pretrained("out")
    theirs = peer(tokens.ids, tokens.mask.long(), output_hidden_states=True).hidden_states
    ours = model(tokens, hidden_states=True).hidden_states
    torch.testing.assert_close(*([n[tokens.mask] for n in each] for each in (ours, theirs)))


def test_a_recurrent_encoder_gives_its_states_too():
    model = untrained_model("gru", "classification", "encoder.num_layers=2")
    tokens = model.tokenize(["w1 w2", "w3"])
    first, second, last = model(tokens, hidden_states=True).hidden_states
    assert torch.equal(first, model.encoder.embedding(tokens.ids))
    expected = model.encoder.layers[1](second, tokens, None)[0]
    assert torch.equal(last[tokens.mask], expected[tokens.mask])


def test_an_encoder_may_call_its_layers_blocks(register, corpora):
    class Own(encoder_with(lambda _: None, lambda _, hidden: hidden)):
        def __init__(self, config, spec):
            super().__init__(config, spec)
            self.blocks = nn.ModuleList([nn.Linear(32, 32), nn.Linear(32, 32)])

        def forward(self, tokens):
            hidden = self.blocks[1](self.blocks[0](self.embedding(tokens.ids)))
            return plait.EncoderOutput(hidden, tokens.mean(hidden))

    register(plait.encoders, "own", Own)
    run = train("encoder=own", *corpora["classification"], "optim.layer_decay=0.5")
    model = plait.load(run.run_dir).model
    assert len(model(model.tokenize(["the cat"]), hidden_states=True).hidden_states) == 3


def test_a_conversion_that_lists_tasks_is_told_to_list_kinds(trained, cli, monkeypatch):
    run = trained("bert", "classification")
    monkeypatch.setattr(plait.encoders["bert"].conversion, "heads", {"classification": ("", {})})
    assert cli("export", run.run_dir, "out").refuses("HeadKind", "changelog")
