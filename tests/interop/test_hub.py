"""Revisions and access, on stand-ins for the hub's client."""

from pathlib import Path
from unittest import mock

import datasets
import huggingface_hub
import pytest
from huggingface_hub import errors
from omegaconf import OmegaConf

from helpers import train, write
from meddlers import meddle
from plait.errors import RunFailed

OLD, NEW = "1" * 40, "2e" + "2" * 38  # both could pass for numbers


@pytest.fixture
def branches(trained, cli, monkeypatch):
    """A model with two commits, and what its names point to."""
    for commit, seed in ((OLD, []), (NEW, ["seed=1"])):
        cli("export", trained("bert", "mlm", *seed).run_dir, commit)
    names = {None: NEW, "v1": OLD}

    def snapshot(name, revision=None, **_):
        return str(Path(names.get(revision, revision)).absolute())

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    return names


def test_a_revision_chooses_the_weights(branches, cli):
    old, new = (cli("predict", each, "a [MASK]").lines for each in (OLD, NEW))
    assert cli("predict", "some/model", "a [MASK]", "--revision=v1").lines == old != new
    assert cli("predict", "some/model", "a [MASK]").lines == new
    assert cli("predict", OLD, "a [MASK]", "--revision=v1").refuses("no revision")


@pytest.mark.parametrize("part", ["encoder", "tokenizer"])
@pytest.mark.parametrize(("named", "commit"), [("null", NEW), ("v1", OLD), (NEW, NEW)])
def test_a_run_saves_its_commit_and_keeps_it(part, named, commit, branches, corpora):
    start = ["encoder=pretrained"] if part == "encoder" else []
    start += [f"{part}.path=some/model", f"{part}.revision={named}", *corpora["mlm"], "run_dir=run"]
    start += meddle("Terminate", step=1)
    with pytest.raises(RunFailed, match="SIGTERM"):
        train(*start, "trainer.max_steps=2")
    branches[None] = "moved on"
    train(*start, "trainer.max_steps=2")
    assert OmegaConf.load("run/config.yaml")[part].revision == commit


def test_a_data_set_is_read_at_its_commit(monkeypatch):
    write("set/train.txt", "a b\nb a\na a\nb b\n")
    asked = []

    def local(real):
        def load(name, subset, revision, **options):
            asked.append(revision)
            return real(str(Path("set").absolute()), **options)

        return load

    for name in ("load_dataset", "load_dataset_builder"):
        monkeypatch.setattr(datasets, name, local(getattr(datasets, name)))
    monkeypatch.setattr(huggingface_hub, "dataset_info", lambda *_, **__: mock.Mock(sha=OLD))
    run = train("data.hub=some/set", "data.revision=v1", "trainer.max_steps=1")
    assert set(asked) == {OLD}
    assert OmegaConf.load(run.run_dir / "config.yaml").data.revision == OLD


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        (errors.GatedRepoError, 403, "log in"),
        (errors.RepositoryNotFoundError, 404, "log in"),
        (errors.HfHubHTTPError, 401, "log in"),
        (errors.RevisionNotFoundError, 404, "no branch, tag or commit"),
        (errors.HfHubHTTPError, 503, "the network"),
    ],
)
def test_a_refusal_by_the_hub_says_what_to_do(kind, status, words, cli, monkeypatch):
    error = kind("refused", response=mock.Mock(status_code=status, headers={}))
    for name in ("snapshot_download", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, name, mock.Mock(side_effect=error))
    assert cli("predict", "some/model", "a").refuses(words)


def test_a_gated_data_set_says_to_log_in(cli, monkeypatch):
    error = datasets.exceptions.DatasetNotFoundError("It is gated.")
    monkeypatch.setattr(datasets, "load_dataset_builder", mock.Mock(side_effect=error))
    assert cli("data", "data.hub=some/set").refuses("log in")
