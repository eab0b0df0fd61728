import os
import shutil
from pathlib import Path

import pytest

import plait
from helpers import assert_same_weights, train, write
from plait.data import cache
from plait.source_code import source_of

DAMAGES = [
    lambda path: path.write_bytes(path.read_bytes()[: -20 if path.name == "index.bin" else -9]),
    lambda path: path.write_bytes(path.read_bytes().replace(b"\5", b"\6").replace(b"a", b"b")),
    Path.unlink,
]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))


def entry(name):
    return cache.cached("rows", name, lambda folder: write(folder / "content", bytes(1000)))


@pytest.mark.parametrize(
    "name", ["index.bin", "rows.arrow", "about.json", "tokenizer.json", "examples.arrow"]
)
def test_a_damaged_entry_is_built_again(name, corpora):
    settings = *corpora["classification"], "trainer.max_steps=1"
    sound = train(*settings)
    for damage in DAMAGES:
        for path in Path("cache").rglob(name):
            damage(path)
        again = train(*settings)
        assert again.metrics["train"]["rows"] == 65
        assert again.metrics["validation"] == sound.metrics["validation"]
        assert_same_weights(again.run_dir, sound.run_dir)


def test_runs_do_not_grow_the_cache_past_its_bound(corpora, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_GB", "0")
    kept = [write(f"cache/{name}/mine.txt", "mine") for name in ("examples/a", f"b/{'c' * 24}")]
    for length in (8, 9):
        train(*corpora["lm"], "trainer.max_steps=1", f"data.max_length={length}")
    assert len(list(Path("cache").rglob("examples.arrow"))) == 3  # the last run's own
    assert all(map(Path.exists, kept))
    # A new, small entry does not push out the large one that the same run is about to use.
    prepared, real = [], plait.tasks["lm"].prepare

    def prepare(task, rows):
        prepared.extend(rows)
        return real(task, rows)

    monkeypatch.setattr(plait.tasks["lm"], "prepare", prepare)
    write("new.txt", "the cat")
    train(*corpora["lm"], "trainer.max_steps=1", "data.max_length=9", "data.test=new.txt")
    assert [row.text for row in prepared] == ["the cat"]


def test_the_least_recently_used_entry_goes_first_and_one_in_use_stays(monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_GB", "0.0000035")
    folders = [entry(name) for name in "abcd"]
    cache.trim_cache()
    assert all(map(Path.exists, folders))
    for age, folder in enumerate(folders):
        os.utime(folder, (age, age))
    entry("a")
    cache.release_cache()
    entry("e")
    cache.trim_cache()
    assert [folder.exists() for folder in folders] == [True, False, False, True]
    monkeypatch.setenv("PLAIT_CACHE_GB", "5 GB")
    with pytest.raises(plait.PlaitError, match="PLAIT_CACHE_GB=5 GB"):
        cache.trim_cache()


def test_a_comment_in_the_source_keeps_the_cache_and_a_change_of_code_does_not(monkeypatch):
    for stage in ("contract", "sources", "data", "tokenization"):
        shutil.copytree(Path(plait.__file__).parent / stage, f"core/{stage}")
    monkeypatch.setattr(cache, "__file__", "core/data/cache.py")
    monkeypatch.setattr("plait.source_code.origin", lambda _: "core/data/split.py")
    path, found = Path("core/data/split.py"), []
    for old, new in [("", ""), ("# For each", "# For every"), ("A split's", "Its"), ("50_", "30_")]:
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        found.append((cache._own_code.__wrapped__(), source_of(plait.Task)))
    assert found[0] == found[1] == found[2]
    assert all(before != after for before, after in zip(found[2], found[3], strict=True))
