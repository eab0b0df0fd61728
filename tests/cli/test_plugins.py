"""Plugins from outside the repository. Each command is a process, since discovery happens once."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import QUICK, ROOT, process, sentences, write

TUTORIAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
CALLBACK = """import pathlib, pytorch_lightning
class Mark(pytorch_lightning.Callback):
    def on_train_end(self, *_):
        pathlib.Path("marked").touch()
"""


@pytest.fixture
def folder(monkeypatch):
    write("mine/my_gru.py", TUTORIAL[0])
    monkeypatch.setenv("PLAIT_PLUGINS", "mine")


@pytest.mark.usefixtures("folder")
def test_the_tutorials_encoder_trains_on_two_devices_resumes_and_predicts(
    corpora, monkeypatch, cli
):
    write("mine/test_my_gru.py", TUTORIAL[1])
    assert subprocess.run([sys.executable, "-m", "pytest", "-q", "mine"]).returncode == 0
    write("mine/hooks.py", CALLBACK)
    assert (
        process(
            "train",
            *QUICK,
            "encoder=my_gru",
            *corpora["lm"],
            "trainer.max_steps=2",
            "trainer.devices=2",
            "run_dir=lm",
            "callbacks.mine._target_=hooks.Mark",
        ).status
        == 0
    )
    assert Path("marked").exists()
    script = f"""import plait
assert plait.train(["resume=lm", "trainer.max_steps=4", "trainer.devices=1"]).metrics["step"] == 4
run = plait.train({[*QUICK, "encoder=my_gru", *corpora["classification"]]!r})
assert plait.load(run.run_dir).predict("the cat is here")[0]["label"] == "animal"
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert process("train", "encoder=my_gru", "task=mlm").refuses(
        "bidirectional", "basic_rnn, bert"
    )
    monkeypatch.delenv("PLAIT_PLUGINS")
    assert process("predict", "lm", "the").refuses("my_gru", "PLAIT_PLUGINS")


def test_new_plugins_pass_their_own_tests_and_run_only_when_named(cli, corpora, monkeypatch):
    assert "PLAIT_PLUGINS=plugins plait train encoder=mine" in cli("new", "encoder", "mine").out
    assert cli("new", "task", "chore").status == 0
    assert cli("new", "task", "mine").refuses("already")
    assert cli("new", "task", "../up").refuses("small letters")
    assert "chore" not in process("plugins").out
    assert subprocess.run([sys.executable, "-m", "pytest", "-q", "plugins"]).returncode == 0
    monkeypatch.setenv("PLAIT_PLUGINS", "plugins")
    output = process("train", *QUICK, *corpora["classification"], "encoder=mine", "task=chore")
    assert '→ {"label"' in output.out


@pytest.mark.usefixtures("folder")
def test_faulty_plugins_hurt_only_themselves(corpora):
    source = TUTORIAL[0]
    write("mine/twin.py", source)
    write("mine/unready.py", "import absent_module\n" + source.replace("my_gru", "early"))
    write("mine/wide.py", source.replace("my_gru", "wide").replace("tokens.last(hidden)", "hidden"))
    write(
        "mine/crash.py", source.replace("my_gru", "crash").replace("tokens.last(hidden)", "1 / 0")
    )
    listed = process("plugins").out
    assert all(
        words in listed
        for words in ("bert:", "hidden_size=256", "wide.py", "unready.py", "absent_module")
    )
    assert process("train", "encoder=my_gru").refuses("my_gru.py", "twin.py")
    assert "No module named 'absent_module'" in process("train", "encoder=early").err
    assert process("train", "encoder=wide", *corpora["lm"]).refuses(
        "pooled_output", "(batch, hidden_size)"
    )
    checked = process("check", "crash")
    assert (checked.status, "crash.py" in checked.out) == (1, True)
    assert re.search(
        r"Traceback.*crash\.py.*ZeroDivisionError",
        process("train", "encoder=crash", *corpora["lm"]).err,
        re.DOTALL,
    )


def test_the_example_package_installs_checks_and_trains(monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        "--no-build-isolation",
        "--target=site",
        "./examples",
    ]
    subprocess.run(install, check=True)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    write(
        "pairs.tsv",
        "text\ttext_pair\n"
        + "".join(f"{' '.join(words)}\t{' '.join(words[::-1])}\n" for words, _ in sentences(300)),
    )
    script = """import plait
plait.check("text_cnn"), plait.check("contrastive")
run = plait.train(["experiment=sentence_vectors", "data.train=pairs.tsv", "trainer.max_steps=30"])
assert run.metrics["validation"]["accuracy"] > 0.8
assert plait.load(run.run_dir).encode(["a cat"]).pooled_output.shape == (1, 128)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
