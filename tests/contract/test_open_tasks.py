"""Tasks that the core has never heard of."""

import copy
import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import plait
from helpers import (
    ROOT,
    SMALL,
    STEADY,
    assert_same_weights,
    last_weights,
    sentences,
    train,
    write,
)
from meddlers import meddle
from plait import Metric
from plait.config.compose import Request, compose
from plait.errors import RunFailed
from plait.run.planning import make_plan

Classification, Tagging = plait.tasks["classification"], plait.tasks["token_classification"]


def code_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def run_on(register, corpora):
    """Train a task on the corpus of a built-in one."""

    def run(plugin, *overrides, like="classification"):
        register(plait.tasks, "own", plugin)
        return train("task=own", *corpora[like][1:], *overrides)

    return run


def plan_for(*overrides):
    return make_plan(compose(Request([*SMALL, *overrides])))


def logged(run):
    return list(csv.DictReader((run.run_dir / "csv/version_0/metrics.csv").open()))


@pytest.mark.usefixtures("register")
def test_the_tutorials_task_works_and_its_two_mistakes_are_caught(cli):
    (source,) = code_in("tasks.md")
    exec(source, {"__name__": __name__})
    plait.check("stars")
    rows = [f"{' '.join(words)},{len(topic) - 1}\n" for words, topic in sentences(60)]
    write("ratings.csv", "review,rating\n" + "".join(rows))
    run = train(
        "task=stars", "data.train=ratings.csv", "trainer.max_steps=150", "optim.lr=4e-3", STEADY
    )
    assert run.metrics["validation"]["error"] == 0
    assert cli("predict", run.run_dir, "the cat", "the soup").lines == [{"stars": 5}, {"stars": 3}]
    write("bad.csv", "review,given\nfine,3\nwow,6\n")
    command = "data", "task=stars", "data.train=bad.csv", "data.stars=given"
    assert cli(*command).refuses("bad.csv, line 3: '6' is no rating")
    exec(source.replace(', reduction="sum"', "").replace("=False", "=True"), {"__name__": __name__})
    with pytest.raises(AssertionError, match=r"(?s)higher_is_better=True.*do not add up"):
        plait.check("stars")


@pytest.mark.parametrize(("name", "higher"), [("mse", False), ("minus_loss", True)])
def test_a_metrics_direction_is_declared_and_not_read_from_its_name(name, higher, run_on):
    class Own(Classification):
        metrics = {name: Metric(higher_is_better=higher)}

        def score(self, head, records, losses):
            value = -losses["label"] if higher else losses["label"]
            return super().score(head, records, losses) | {name: value}

    run = run_on(Own, "trainer.max_steps=60", "trainer.val_check_interval=20", "optim.lr=4e-3")
    history = json.loads((run.run_dir / "history.json").read_text())
    assert (run.metrics["best_step"], history["minimise"]) == (60, not higher)
    with pytest.raises(plait.PlaitError, match="which way is better"):
        run_on(Own, "monitor=accuracy")


def test_a_task_that_names_an_objective_is_refused(register):
    with pytest.raises(plait.PlaitError, match="first of its `metrics`"):
        register(plait.tasks, "own", type("Own", (Classification,), {"objective": "mse"}))


def test_the_cache_gives_back_each_example_as_it_was(register, corpora):
    class Own(Classification):
        def prepare(self, rows):
            for number, example in enumerate(super().prepare(rows)):
                more = {"soft": [0.7], "rare": "yes", "large": [2**40]} if number % 2 else {}
                yield example | {"soft": [1], "share": 0.7 if number else 1} | more

    register(plait.tasks, "own", Own)
    plan = plan_for("task=own", *corpora["classification"][1:])
    fresh = list(plan.model.task.prepare(list(plan.corpus.splits["train"])))
    assert repr(plan.examples["train"].take(range(65))) == repr(fresh)


def test_a_subclass_is_never_served_a_stale_cache(register, corpora):
    class Own(plait.tasks["mlm"]):
        @dataclass
        class Config(plait.tasks["mlm"].Config):
            mark: int = 0

        def prepare(self, rows):
            marks = {"marks": [self.config.mark, self.config.mask_probability]}
            return [each | marks for each in super().prepare(rows)]

    register(plait.tasks, "own", Own)
    for mark, rate in ((0, 0.1), (1, 0.1), (1, 0.2)):
        settings = f"task.mark={mark}", f"task.mask_probability={rate}"
        plan = plan_for("task=own", *corpora["mlm"][1:], *settings)
        assert plan.examples["train"].take([0])[0]["marks"] == [mark, rate]


@pytest.mark.usefixtures("register")
def test_a_task_that_is_edited_in_a_notebook_is_prepared_anew(corpora):
    cell = """import plait
@plait.tasks.register("own")
class Own(plait.tasks["lm"]):
    def prepare(self, rows):
        return [{"ids": [%d], "before": 5}]
"""
    for token in (6, 7):
        exec(cell % token, {"__name__": "a_notebook"})
        plan = plan_for("task=own", *corpora["lm"][1:])
        assert plan.examples["train"].take([0])[0]["ids"] == [token]


def test_a_task_that_does_not_speak_of_truncation_is_not_said_to_have_none(register, corpora):
    class Own(Classification):
        def prepare(self, rows):
            return [{key: each[key] for key in ("ids", "label")} for each in super().prepare(rows)]

    register(plait.tasks, "own", Own)
    said = [
        plan_for(*corpora["classification"], task, "data.max_length=5", "data.windows=false")
        .examples["train"]
        .describe()
        for task in ("task=classification", "task=own")
    ]
    assert re.search(r" [6-9]\d\.\d% of rows truncated", said[0])
    assert said[1].endswith("does not say which rows it truncated")


def pooling_when(condition):
    """A tagger with a second loss, which alone reads the pooler."""

    class Own(Tagging):
        def forward(self, encoder, head, batch):
            output = super().forward(encoder, head, batch)
            if head.training and condition(batch.progress):
                output.losses["tag"] = output.losses["tag"] + encoder.pool(batch.tokens).sum()
            return output

    return Own


def test_a_parameter_that_only_a_training_loss_uses_is_trained(run_on, trained):
    def pooler(run):
        return last_weights(run.run_dir)["encoder.pooler.bias"]

    assert not pooler(trained("bert", "token_classification")).any()
    for condition in (lambda _: True, lambda progress: progress > 0.5):
        assert pooler(run_on(pooling_when(condition), like="token_classification")).all()
    midway = pooling_when(lambda progress: 0.4 < progress < 0.6)
    with pytest.raises(plait.PlaitError, match=r"encoder\.pooler.*trains_whole_encoder"):
        run_on(midway, like="token_classification")
    midway.trains_whole_encoder = True
    assert pooler(run_on(midway, like="token_classification")).all()


class WithParts(Classification):
    """Its second loss samples, and needs a part that trains and one that is frozen."""

    def build_parts(self, encoder):
        frozen = nn.Sequential(nn.Linear(32, 4), nn.Dropout(0.5)).requires_grad_(False)
        return {"helper": nn.Linear(32, 4), "teacher": frozen}

    def draw(self, example, generator, training, progress):
        return super().draw(example, generator, training, progress) | {"progress": progress}

    def collate(self, examples):
        batch = super().collate(examples)
        batch.targets["progress"] = torch.tensor(examples[0]["progress"])
        return batch._replace(counts=batch.counts | {"match": len(examples)})

    def forward(self, encoder, head, batch):
        output, pooled = super().forward(encoder, head, batch), encoder.pool(batch.tokens)
        assert batch.targets["progress"] == batch.progress
        if self.parts:
            assert not self.parts["teacher"].training
            noise = torch.tensor([each.normal() for each in batch.generators()])[:, None]
            gap = self.parts["helper"](pooled) - self.parts["teacher"](pooled) + noise
            output.losses["match"] = gap.square().sum()
        return output

    def loss_weights(self, progress):
        return {"match": progress / 2}


def test_parts_train_and_resume_but_stay_out_of_the_model(run_on, cli, corpora):
    settings = "encoder.dropout=0", "optim.eps=1e-4", "trainer.log_every_n_steps=1"
    run = run_on(WithParts, *settings)
    start = plan_for("task=own", *corpora["classification"][1:]).model.state_dict()
    moved = {key: not torch.equal(n, start[key]) for key, n in last_weights(run.run_dir).items()}
    assert (moved["parts.helper.weight"], moved["parts.teacher.0.weight"]) == (True, False)
    saved = safetensors.torch.load_file(run.run_dir / "model/model.safetensors")
    assert {key.partition(".")[0] for key in saved} == {"encoder", "head"}
    assert cli("evaluate", run.run_dir, corpora["classification"][3]).status == 0

    with pytest.raises(RunFailed):
        run_on(WithParts, *settings, "run_dir=stopped", *meddle("Terminate", step=5))
    assert_same_weights(plait.train(["resume=stopped"]).run_dir, run.run_dir)
    in_threes = run_on(WithParts, *settings, "micro_batch_size=3")
    assert_same_weights(in_threes.run_dir, run.run_dir, 2e-5)

    steps = [row for row in logged(run) if row["train/loss"]]
    assert len(steps) == 12
    for step, row in enumerate(steps):
        total, label, match = (float(row[f"train/{n}loss"]) for n in ("", "label_", "match_"))
        assert total == pytest.approx(label + step / 12 / 2 * match, rel=1e-5)
    scores = run.metrics["validation"]
    assert scores["loss"] == pytest.approx(scores["label_loss"] + scores["match_loss"] / 2)


def test_two_fields_keep_their_own_labels(register, cli):
    class Own(Tagging):
        fields = {**Tagging.fields, "intent": plait.Label()}

    register(plait.tasks, "own", Own)
    rows = [
        {"tokens": words, "tags": ["O"] * (len(words) - 1) + ["B-X"], "intent": topic}
        for words, topic in sentences(30)
    ]
    write("a.json", json.dumps(rows))
    run = train("task=own", "data.train=a.json").run_dir
    spec = plait.load(run).model.task.spec
    assert (spec.labels, spec.other_labels) == (("B-X", "O"), {"intent": ("animal", "food")})
    assert cli("evaluate", run, "data.test=a.json").status == 0
    write("b.json", json.dumps([rows[0] | {"intent": "O"}]))
    assert cli("evaluate", run, "data.test=b.json").refuses("'O'", "animal, food")


def test_planning_leaves_the_users_config_alone(corpora):
    config = compose(Request(["encoder=basic_rnn", *corpora["classification"]]))
    before = copy.deepcopy(config)
    chosen = make_plan(config).config
    assert config == before
    assert (chosen.optim.lr, chosen.data.max_length, chosen.monitor) == (2e-3, 128, "accuracy")
    assert (chosen.trainer.max_epochs, chosen.trainer.val_check_interval) == (14, 3)


@pytest.mark.usefixtures("register")
def test_the_examples_student_learns_unlabelled_rows_from_its_teacher(trained, cli):
    exec((ROOT / "examples/plait_example/distillation.py").read_text(), {"__name__": __name__})
    learn = "trainer.max_steps=100", "optim.lr=4e-3"
    teacher = trained("bert", "classification", *learn).run_dir
    named = f"task.teacher={teacher}", f"tokenizer.path={teacher}"
    plait.check("distillation", named)
    rows = [f"{' '.join(words)},,{1 + n % 2}\n" for n, (words, _) in enumerate(sentences(99, 5))]
    write("a.csv", "text,label,weight\ncat,animal,\nrice,food,\n" + "".join(rows))
    held = "".join(f"{' '.join(words)},{topic}\n" for words, topic in sentences(40, 6))
    write("b.csv", "text,label\n" + held)
    data = "task=distillation", "data.train=a.csv", "data.validation=b.csv"
    run = train(*data, *named, *learn, "task.teacher_share=1")
    assert run.metrics["validation"]["accuracy"] == 1
    assert cli("export", run.run_dir, "out").status == 0
    peer = transformers.AutoModelForSequenceClassification.from_pretrained("out")
    assert peer.config.id2label == {0: "animal", 1: "food"}
    write("a.csv", Path("a.csv").read_text() + "dog,,much\n")
    assert cli("data", *data).refuses("line 103", "weight", "much")


def test_a_field_of_texts_can_be_read_from_several_columns(register, cli):
    class Choices(plait.Field):
        def parse(self, cell):
            return list(cell.value.values())

        def texts(self, value):
            return value

    fields = {"choices": Choices(), "label": plait.Label()}
    register(plait.tasks, "own", type("Own", (Tagging,), {"fields": fields}))
    write("a.csv", "a,b,label\ncat,soup,a\n")
    (line,) = cli("data", "task=own", "data.train=a.csv", "data.choices=[b,a]").lines
    assert line == {"choices": ["soup", "cat"], "label": "a"}
