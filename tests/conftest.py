import os

import pytest
import torch

from helpers import ROOT, write_corpora


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test reads the user's cache or reaches the network, and all use one thread."""
    os.environ["PLAIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    )
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child would compile Plait anew
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_configure(config):
    if config.option.markexpr != "download":
        os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / ".datasets"))


@pytest.fixture(autouse=True)
def unrendered(request, monkeypatch):
    """Rendering a short run's pictures takes longer than training it. Those marked `draws` do."""

    def save(figure, file, **_):
        file.write(b"unrendered")

    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """Overrides that name a small made-up corpus, for each task."""
    return write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture(scope="session")
def trained(corpora, tmp_path_factory):
    """A short run of an encoder on a task, made once and shared: do not change its folder."""
    from helpers import train

    runs = {}

    def get(encoder, task, *overrides):
        key = encoder, task, *overrides
        if key not in runs:
            folder = tmp_path_factory.mktemp("run")
            runs[key] = train(f"encoder={encoder}", *corpora[task], f"run_dir={folder}", *overrides)
        return runs[key]

    return get


@pytest.fixture
def cli(capsys):
    """Run the command in this process. Returns its status, stdout and stderr."""
    from helpers import Output
    from plait.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(each) for each in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return Output(status, *capsys.readouterr())

    return run


@pytest.fixture
def register():
    """Registers a plugin. Any that a test registers, by this or another way, is gone after it."""
    from hydra.core.config_store import ConfigStore

    import plait

    registries = plait.encoders, plait.tasks, plait.adapters, plait.optimizers, plait.schedules
    before = {registry: registry.names() for registry in registries}
    yield lambda registry, name, plugin: registry.register(name)(plugin)
    for registry, names in before.items():
        for name in set(registry.names()) - set(names):
            del registry._classes[name]
            ConfigStore.instance().repo[registry.section].pop(f"{name}.yaml", None)
