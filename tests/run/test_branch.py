"""Kept checkpoints, and the runs that go on from them."""

import csv
import shutil
from pathlib import Path

import pytest
import torch

import plait
from helpers import ROOT, SMALL, assert_same_weights, last_weights, sentences, train, write
from meddlers import meddle
from plait import PlaitError

KEEP = ["checkpoint.keep_every_n_steps=4", "trainer.log_every_n_steps=1"]


def kept(run, step=4):
    return run.run_dir / f"checkpoints/step-{step}.ckpt"


def branch(parent, *overrides, step=4):
    return plait.train([f"branch={kept(parent, step)}", *overrides])


def logged(run, name):
    (path,) = run.run_dir.glob("csv/*/metrics.csv")
    with path.open() as file:
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row[name]}


def seen(run):
    """The texts of each step, by the callback that records them."""
    return [line.split("|") for line in (run.run_dir / "texts").read_text().splitlines()]


@pytest.mark.parametrize(
    "case",
    [
        ("bert", "mlm", "task.final_mask_probability=0.4", "optim=muon", "optim.schedule=wsd"),
        ("bert", "rtd", "task.pack=true", "batch_tokens=64", "trainer.max_tokens=700"),
        ("lstm", "lm", "trainer.max_epochs=3"),
        ("modernbert", "lm", "data.streaming=true"),
        ("bert", "classification"),
    ],
    ids=lambda case: "-".join(case[:2]),
)
def test_a_branch_that_changes_nothing_ends_with_its_parents_weights(case, trained):
    parent = trained(*case, *KEEP)
    child = branch(parent)
    assert child.run_dir != parent.run_dir
    assert_same_weights(child.run_dir, parent.run_dir)
    assert child.metrics["train"]["tokens"] == parent.metrics["train"]["tokens"]


def test_the_parents_own_command_may_stand_beside_it(trained, corpora):
    parent = trained("bert", "lm", "task.pack=false", *KEEP)
    child = branch(parent, "encoder=bert", *SMALL, *corpora["lm"], "trainer.max_steps=12")
    assert_same_weights(child.run_dir, parent.run_dir)


def test_a_decay_phase_equals_a_run_that_was_planned_so(trained):
    trunk = trained("bert", "mlm", "optim.schedule=constant", "optim.warmup=0", *KEEP)
    decay = ["optim.schedule=wsd", "optim.decay=0.5", "trainer.max_steps=8"]
    child = branch(trunk, *decay)
    assert_same_weights(child.run_dir, trained("bert", "mlm", "optim.warmup=0", *decay).run_dir)
    told = "at 100% of that rate, for the last 50.0% of the run"
    assert told in (child.run_dir / "train.log").read_text()
    rates = logged(child, "train/lr")
    assert [rates[step] / rates[5] for step in (6, 7, 8)] == pytest.approx([0.75, 0.5, 0.25])
    assert (
        branch(child, "optim.schedule=cosine", "trainer.max_steps=9", step=8).metrics["step"] == 9
    )


def test_a_longer_branch_does_not_warm_up_again_and_resumes_exactly(trained):
    trunk = trained("bert", "mlm", "optim.schedule=constant", "optim.warmup=0.3", *KEEP)
    changes = ["trainer.max_steps=20", "optim.weight_decay=0.5", "batch_size=5"]
    whole = branch(trunk, *changes)
    assert set(logged(whole, "train/lr").values()) == {logged(trunk, "train/lr")[4]}
    groups = torch.load(kept(whole, 20))["optimizer"]["param_groups"]
    assert {each["weight_decay"] for each in groups} == {0.5, 0}
    with pytest.raises(PlaitError, match="SIGTERM"):
        branch(trunk, *changes, "run_dir=cut", *meddle("Terminate", step=7))
    assert_same_weights(plait.train(["resume=cut"]).run_dir, whole.run_dir)


def test_a_new_mixture_goes_on_where_each_corpus_stood():
    for name in "ab":
        write(f"{name}.txt", "".join(f"{name} {name}{number}\n" for number in range(90)))
    write("held.txt", "a b\n")
    common = ["task=lm", "task.pack=false", "tokenizer=char", *KEEP, *meddle("RecordTexts")]
    parent = train(*common, "data.train=[a.txt]", "data.validation=held.txt", "trainer.max_steps=4")
    mixture = [
        f"data.sources.{name}.{key}"
        for name in "ab"
        for key in (f"train={name}.txt", "validation=held.txt")
    ]
    child = branch(parent, *mixture, "batch_tokens=60", "trainer.max_tokens=800")
    assert 800 - 12 <= child.metrics["train"]["tokens"] <= 860 + 12
    assert {"a/loss", "b/loss"} <= child.metrics["validation"].keys()
    page = (child.run_dir / "report.html").read_text()
    assert "Loss of each source" in page
    assert "branched from another run after step 4" in page
    assert "branched" not in (parent.run_dir / "report.html").read_text()
    texts = [text for run in (parent, child) for step in seen(run) for text in step if "a" in text]
    assert len(texts) == len(set(texts)) > 60


def test_longer_rows_with_a_new_rope_base_start_on_new_masks():
    write("long.txt", "\n".join(" ".join(words * 8) for words, _ in sentences(40)))
    parent = train("encoder=modernbert", "data.train=long.txt", "trainer.max_steps=4", *KEEP)
    longer = ["data.max_length=64", "encoder.global_rope_theta=1e6", "trainer.max_steps=5"]
    child = branch(parent, *longer)
    blueprint = plait.load(child.run_dir).model.blueprint
    assert (blueprint.max_length, blueprint.encoder["global_rope_theta"]) == (64, 1e6)
    (position,) = torch.load(child.run_dir / "checkpoints/last.ckpt")["state"]["position"].values()
    assert position["place"][:2] == [1, 8]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seed=1", ["cannot change seed"]),
        ("data.holdout=0.3", ["cannot change data.holdout"]),
        ("encoder.hidden_size=64", ["encoder.hidden_size", "encoder=pretrained"]),
        ("task=lm", ["cannot change task", "encoder=pretrained"]),
        ("optim=muon", ["cannot change optim"]),
        ("data.max_length=600", ["512 positions"]),
        ("task.next_sentence=true", ["other parameters"]),
        ("trainer.max_steps=3", ["from step 4", "parent's start"]),
        ("resume=other", ["not both"]),
    ],
)
def test_what_a_branch_refuses(override, words, trained, cli):
    parent = trained("bert", "mlm", *KEEP)
    assert cli("train", f"branch={kept(parent)}", override).refuses(*words)


def test_a_missing_checkpoint_is_refused_with_those_that_there_are(trained, cli):
    parent = trained("bert", "mlm", *KEEP)
    assert cli("train", f"branch={kept(parent, 5)}").refuses("step-12.ckpt, step-4.ckpt")


def test_a_checkpoint_of_version_1_branches_as_it_resumes():
    shutil.copytree(ROOT / "tests/fixtures/version_1", ".", dirs_exist_ok=True)
    data = ["data.train=train.txt", "data.validation=validation.txt"]
    child = plait.train(["branch=stopped_run", *data])
    torch.testing.assert_close(
        last_weights(child.run_dir), torch.load("resumed_weights.pt"), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("task", ["mlm", "rtd", "lora"])
def test_a_checkpoint_is_a_model(task, trained, corpora, cli):
    last = ["trainer.max_steps=4", "trainer.val_check_interval=4", *KEEP]
    run = trained("bert", "rtd" if task == "rtd" else "mlm", *last)
    if task == "lora":
        start = ["encoder=pretrained", f"encoder.path={kept(run)}", "adapter=lora"]
        run = train(*start, *corpora["classification"], *last)
    alone = shutil.copy(kept(run), "alone.ckpt")
    torch.testing.assert_close(*(plait.load(each).model.weights() for each in (alone, run.run_dir)))
    assert cli("export", alone, "exported").status == 0
    assert Path("exported/config.json").is_file()


def test_the_same_command_continues_a_stopped_branch(trained):
    trunk = trained("bert", "mlm", "optim.schedule=constant", "optim.warmup=0.3", *KEEP)
    whole = branch(trunk, "trainer.max_steps=40")
    again = ["trainer.max_steps=40", "run_dir=cut", *meddle("Terminate", step=7)]
    with pytest.raises(PlaitError, match="SIGTERM"):
        branch(trunk, *again)
    assert_same_weights(branch(trunk, *again).run_dir, whole.run_dir)


def test_rows_that_the_parent_learned_are_never_held_out(trained, corpora, cli):
    parent = trained("bert", "mlm", *KEEP)
    assert cli("train", f"branch={kept(parent)}", "data.validation=null").refuses("has trained on")
    child = branch(parent, corpora["mlm"][1].replace("data.", "data.sources.old."))
    assert child.metrics["validation"]["old/loss"] == child.metrics["validation"]["loss"]
    assert "data.sources=" not in (child.run_dir / "README.md").read_text()


def test_a_checkpoint_of_version_3_resumes_and_branches():
    shutil.copytree(ROOT / "tests/fixtures/version_3", ".", dirs_exist_ok=True)
    for start in ("branch", "resume"):
        run = plait.train([f"{start}=mixture"])
        torch.testing.assert_close(
            last_weights(run.run_dir), torch.load("resumed.pt"), atol=1e-5, rtol=0
        )


def test_a_streams_learned_rows_are_not_held_out_either(trained, cli):
    parent = trained("bert", "mlm", "data.streaming=true", *KEEP)
    assert cli("train", f"branch={kept(parent)}", "data.validation=null").refuses("has trained on")


def test_nor_are_those_that_a_dropped_source_shared(cli):
    for name, start in (("a", 0), ("b", 100)):
        write(
            f"{name}.txt",
            "".join(f"text {number}\n\n" for number in range(start, start + 400, 2 - start // 100)),
        )
    parent = train(
        "data.sources.a.train=a.txt", "data.sources.b.train=b.txt", "data.holdout=0.3", *KEEP
    )
    assert cli("train", f"branch={kept(parent)}", "data.sources.a=null").refuses("weight=0")
    child = branch(parent, "data.sources.a.weight=0", "data.sources.b.weight=1")
    assert child.metrics["validation"]["rows"] == parent.metrics["validation"]["rows"]


def test_a_branch_of_larger_steps_decays_by_tokens_and_may_unset_an_option(trained):
    level = ["optim.schedule=constant", "task.final_mask_probability=0.3", "batch_tokens=50"]
    parent = trained("bert", "rtd", *level, "trainer.max_tokens=600", *KEEP)
    decay = ["optim.schedule=wsd", "optim.decay=0.5", "trainer.max_tokens=1200", "batch_tokens=200"]
    child = branch(
        parent, *decay, "task.final_mask_probability=null", "data.max_length=48", step=12
    )
    peak = max(logged(parent, "train/lr").values())
    assert [each / peak for each in logged(child, "train/lr").values()][:3] == pytest.approx(
        [1, 2 / 3, 1 / 3]
    )
    assert plait.load(child.run_dir).model.task.config.final_mask_probability is None


def test_a_branchs_card_gives_what_differs_from_its_parent(cli):
    for name in "ab":
        write(f"{name}.txt", "".join(f"{name} {number}\n\n" for number in range(40)))
    mixture = ["data.sources.a.train=a.txt", "data.sources.b.train=b.txt"]
    parent = train(*mixture, "task.mask_probability=0.3", *KEEP)
    child = branch(parent, "data.sources.b=null", "task.mask_probability=0.15")
    card = (child.run_dir / "README.md").read_text()
    assert "plait train branch=BRANCH data.sources.b=null task.mask_probability=0.15\n" in card
    assert cli("train", f"branch={kept(parent)}", "data.sources.bb=null").refuses("bb is not known")
