import copy

import pytest
from hydra.core.config_store import ConfigStore

from helpers import ROOT, process, write
from plait import PlaitError
from plait.config.compose import Request, compose, to_yaml


def composed(*overrides, **options):
    return compose(Request(overrides, **options))


@pytest.mark.parametrize(
    "name",
    [
        "语料/训练.txt",
        "my file (1), v=2.csv",
        "[draft] a.txt",
        "~/x.txt",
        "${oc.env:HOME}.txt",
        "010",
        "no",
        "it's.txt",
        "a\\${b}\\",
        "é*.txt",
    ],
)
def test_a_path_needs_no_quoting_and_survives_being_saved(name):
    config = composed(f"data.train={name}", f"run_dir={name}")
    assert config.data.train == config.run_dir == name
    write("saved/mine.yaml", to_yaml(config))
    assert composed(config_dir="saved", config_name="mine") == config


def test_lists_and_hydra_quoting_still_work():
    assert composed("data.train=[a.txt, 语料 b.txt,'c,d.txt']").data.train == [
        "a.txt",
        "语料 b.txt",
        "c,d.txt",
    ]
    assert composed("data.train='a b.txt'").data.train == "a b.txt"
    assert (
        composed("optim.betas=[0.8,0.9]", "micro_batch_size=${batch_size}").micro_batch_size == 32
    )
    write("[x]", "a file, not a list")
    assert composed("data.train=[x]").data.train == "[x]"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("encoder=brt", "Did you mean bert"),
        ("task=clasification", "Did you mean classification"),
        ("optim.lrr=1", "optim.lr"),
        ("+optim.lrr=1", "optim.lr"),
        ("++trainer.max_step=1", "trainer.max_steps"),
        ("+lr=1", "optim.lr"),
        ("+encoder.hiden_size=64", "encoder.hidden_size"),
        ("trainer.accumulate_grad_batches=2", "micro_batch_size"),
        ("+trainer.gradient_clip_val=1", "optim.clip"),
        ("encoder.num_heads=3", "not divisible"),
        ("encoder.path=somewhere", "encoder=pretrained"),
        ("batch_size=many", "batch_size"),
        ("batch_size=0", "above 0"),
        ("optim.lr=1,2", "-m"),
        ("optim.schedule=cosin", "cosine"),
        ("data.encoding=klingon", "not an encoding"),
        ("encoder", "key=value"),
    ],
)
def test_a_mistake_names_its_fix(override, words):
    with pytest.raises(PlaitError, match=words):
        composed(override)


def test_a_preset_keeps_its_types_and_takes_overrides():
    encoder = composed("encoder=bert_base", "encoder.num_layers=3").encoder
    assert (encoder["name"], encoder["hidden_size"], encoder["num_layers"]) == ("bert", 768, 3)
    with pytest.raises(PlaitError, match=r"encoder\.num_layers"):
        composed("encoder=bert_base", "encoder.num_layers=deep")


def test_a_users_folder_adds_experiments():
    write(
        "mine/experiment/wide.yaml",
        "# @package _global_\ndefaults:\n  - override /task: lm\nbatch_size: 7\n",
    )
    config = composed("experiment=wide", config_dir="mine")
    assert (config.task["name"], config.batch_size) == ("lm", 7)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "conf").glob("*/*.yaml")), ids=lambda path: path.stem
)
def test_every_shipped_config_composes_and_changes_something(path):
    plain = composed("encoder=basic_rnn" if path.parent.name == "encoder" else "seed=0")
    assert composed(f"{path.parent.name}={path.stem}") != plain


def test_hydras_flags(cli):
    assert (
        cli("train", "task=lm", "--cfg", "job", "--package", "task").out
        == "name: lm\npack: true\nattend_across: null\n"
    )
    assert "bert_base" in cli("train", "--help").out
    assert "plait_conf" in process("train", "--info", "searchpath").out
    assert cli("trian").refuses("train")


def test_composing_leaves_hydras_store_to_be_copied_as_ever():
    compose(Request(["encoder=bert"]))
    assert copy.deepcopy(ConfigStore.instance()).repo is not ConfigStore.instance().repo
