"""The commands in the docs run, and the reference is complete."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import pytest

import plait
from helpers import ROOT, write_corpora
from plait.config.schema import Config
from plait.contract.registry import config_class
from plait.contract.structure import keys_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_python(page):
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.fixture
def stand_ins(monkeypatch):
    """The files that the docs name, and a small sample in place of the embedded one."""
    write_corpora(Path())
    Path("shards").mkdir()
    for name in ("corpus.txt", "shards/0.txt", "shards/1.txt"):
        shutil.copy("train.txt", name)
    shutil.copy("validation.txt", "more.txt")
    shutil.copy("train.csv", "reviews.csv")
    shutil.copy("train.ndjson", "tickets.jsonl")
    shutil.copy("train.jsonl", "questions.jsonl")
    shutil.copy("train.pairs.csv", "pairs.csv")
    shutil.copy("validation.pairs.csv", "more_pairs.csv")
    shutil.copy("train.triples.csv", "judged.csv")
    for split in ("train", "validation", "test"):
        Path(f"{split}.tsv").write_text(Path(f"{split}.csv").read_text().replace(",", "\t"))
    monkeypatch.setattr("plait.data.corpus.SAMPLE_FOLDER", Path.cwd())


@pytest.mark.draws
@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_run(page, cli):
    lines = [line for block in blocks(page, "bash") for line in block.splitlines()]
    assert lines
    if page.name == "deploy.md":  # which trains in Python, and exports from the command line
        run_python(page)
    for number, line in enumerate(lines):
        program, *arguments = shlex.split(line.replace("python train.py", "plait train"), True)
        assert program == "plait"
        if arguments[0] == "train":
            arguments.append(f"trainer.max_steps={2 + number}")
        output = cli(*arguments)
        assert output.status == 0, f"{line}\n{output.err}"
    if page.name not in ("deploy.md", "plugins.md", "tasks.md"):  # the last two hold plugins
        run_python(page)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert (
            not anchor
            or f"# {anchor.replace('-', ' ')}\n"
            in target.read_text().lower().replace("-", " ").replace(",", "")
        )


def test_the_reference_names_every_key():
    keys = [key for key in keys_of(Config) if not key.endswith(".name")]
    for plugin in (*plait.encoders.usable(), *plait.tasks.usable()):
        if plugin.__module__.startswith("plait_plugins."):
            keys += [plugin.name, *dataclasses.asdict(config_class(plugin)())]
    named = re.findall(r"`([\w.]+)=?`", (ROOT / "docs/config.md").read_text())
    assert set(keys) - set(named) == set()


@pytest.mark.parametrize(
    "public",
    [
        plait.Task,
        plait.TwoPhaseTask,
        plait.Arranger,
        plait.Field,
        plait.Encoder,
        plait.Adapter,
        plait.Optimizer,
        plait.Conversion,
    ],
)
def test_every_member_that_a_plugin_may_use_is_documented(public):
    text = "".join((ROOT / "docs" / name).read_text() for name in ("plugins.md", "tasks.md"))
    members = [name for name in vars(public) if not name.startswith("_") and name != "holds_text"]
    assert [name for name in members if not re.search(rf"[`. ]{name}([`(]| =)", text)] == []
