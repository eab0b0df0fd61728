import importlib
import os
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import plait
from helpers import reading, train, write
from plait.data.cache import cached
from plait.data.corpus import load_corpus
from plait.data.pieces import PIECE
from plait.source_code import source_of


def splits(path, target="classification", seed=0):
    how = reading(target, train=path and str(path))
    return load_corpus(how.data, how, seed).splits


def test_the_hold_out_is_seeded_and_stratified_on_a_sorted_file():
    rows = [f"text {n},{label}" for n, label in enumerate("a" * 170 + "b" * 29 + "c")]
    path = write("a.csv", "\n".join(["text,label", *rows]))
    held = [list(splits(path, seed=seed)["validation"]) for seed in (0, 0, 1)]
    assert Counter(row.label for row in held[0]) == {"a": 17, "b": 3}
    assert held[0] == held[1] != held[2]


@pytest.mark.parametrize("target", ["classification", "lm", "regression"])
def test_copies_stay_on_one_side(target):
    rows = [
        f"{'Text' if copy else 'text'} {n},{(n + copy) % 2}"
        for copy in range(3)
        for n in range(100)
    ]
    found = splits(write("a.csv", "\n".join(["text,label", *rows])), target)
    sides = [{row.text.lower() for row in found[name]} for name in ("train", "validation")]
    assert sides[1]
    assert not sides[0] & sides[1]
    assert found["train"].rows + found["validation"].rows == 300


def held_out(rows, target, seed):
    path = write("a.csv", "\n".join(["text,label", *(f"{text},{label}" for text, label in rows)]))
    return list(splits(path, target, seed)["validation"])


@pytest.mark.parametrize("target", ["classification", "lm", "regression"])
@pytest.mark.parametrize("layout", ["side by side", "file after file", "some only"])
def test_the_hold_out_keeps_its_share_when_lines_repeat(layout, target):
    rows = [(f"text {n}", n % 2) for n in range(300)]
    rows = {
        "side by side": sorted(rows * 10),
        "file after file": rows * 10,
        "some only": rows[:100] * 10 + [(f"more {n}", n % 2) for n in range(2000)],
    }[layout]
    for seed in range(5):
        assert len(held_out(rows, target, seed)) == pytest.approx(300, abs=5)


@pytest.mark.parametrize("target", ["classification", "lm", "regression"])
def test_no_text_dominates_the_hold_out(target):
    rows = [("Good", 1)] * 1000 + [(f"text {n}", n % 2) for n in range(2000)]
    for seed in range(30):
        held = held_out(rows, target, seed)
        assert len({row.text for row in held}) == len(held) == 300
        if target == "classification":  # the labels are mixed as in the file
            assert sum(row.label == "1" for row in held) == pytest.approx(200, abs=1)


def test_short_frequent_lines_neither_crowd_out_the_text_nor_cost_training_much_of_it():
    for count, separators in ((2000, 1000), (300, 2700)):
        rows = [(f"{'word ' * 200}{n}", 0) for n in range(count)] + [("* * *", 0)] * separators
        for seed in (0, 34, 66):
            held = held_out(rows, "lm", seed)
            assert count / 10 <= len({row.text for row in held}) == len(held) <= count / 5


def test_a_few_frequent_texts_among_single_ones_stay_in_training():
    rows = [(f"often {n}", n % 2) for n in range(15)] * 200 + [
        (f"once {n}", n % 2) for n in range(100)
    ]
    assert [row.text[:4] for row in held_out(rows, "classification", 0)] == ["once"] * 20


def test_one_long_text_does_not_dominate_a_score_of_tokens():
    rows = [("long " * 3000, 0)] + [(f"text {n}", 0) for n in range(200)]
    for seed in range(30):
        assert max(len(row.text) for row in held_out(rows, "lm", seed)) < 10


def test_the_hold_out_keeps_its_share_of_many_labels_and_favours_none():
    rows = [(f"text {n}", f"rare {n // 3}") for n in range(6000)]
    rows += [(f"more {n}", "common") for n in range(6000)]
    kinds = Counter(row.label.split()[0] for row in held_out(rows, "classification", 0))
    assert kinds.total() == 1200
    assert kinds["rare"] == pytest.approx(600, abs=40)


def test_the_sample_keeps_held_out_texts_out_of_training():
    sides = [{row.text.lower() for row in split} for split in splits(None).values()]
    assert len(set.union(*sides)) == sum(map(len, sides)) > 30_000


def test_an_edit_is_noticed_at_the_same_size_and_time():
    path = write("a.txt", "one\ntwo\nsix\n")
    before = path.stat()
    splits(path, "lm")
    write(path, "one\nten\nsix\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "ten" in [row.text for split in splits(path, "lm").values() for row in split]


def test_other_settings_do_not_tokenize_again(corpora, monkeypatch):
    train("encoder=bert", *corpora["mlm"], "trainer.max_steps=1")
    monkeypatch.setattr(plait.tasks["mlm"], "prepare", lambda *_: 1 / 0)
    train(
        "encoder=basic_rnn",
        *corpora["mlm"],
        "optim.lr=0.1",
        "task.mask_probability=0.3",
        "trainer.max_steps=1",
    )
    with pytest.raises(ZeroDivisionError):
        train("encoder=bert", *corpora["mlm"], "data.max_length=9")


def test_an_interrupted_or_concurrent_build_leaves_no_bad_cache(tmp_path):
    builds = []

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    def slow(folder):
        builds.append(folder)
        time.sleep(0.2)
        (folder / "whole").touch()

    with pytest.raises(KeyboardInterrupt):
        cached("test", str(tmp_path), interrupted)
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(
            lambda _: [
                each.name
                for each in cached("test", str(tmp_path), slow).iterdir()
                if not each.suffix
            ],
            "ab",
        )
    assert list(found) == [["whole"], ["whole"]]
    assert len(builds) == 1


@pytest.mark.parametrize("unit", ["word{} ", "第{}句。"])
def test_one_huge_line_is_cut_without_loss_in_bounded_memory(unit):
    text = "".join(unit.format(number) for number in range(1_500_000))
    path = write("one.txt", text)
    tracemalloc.start()
    found = splits(path, "lm")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = sorted((row for split in found.values() for row in split), key=lambda row: row.number)
    assert "".join(row.text for row in rows) == text
    assert all(len(row.text) <= PIECE and row.text[0] in "w 第" for row in rows)
    assert found["train"].rows == 1
    assert peak < path.stat().st_size / 2


def test_an_edit_to_a_tasks_helper_file_is_noticed(monkeypatch, tmp_path):
    write("own/own_task.py", "class Own: ...")
    monkeypatch.syspath_prepend(tmp_path / "own")
    plugin, found = importlib.import_module("own_task").Own, []
    for code in ("LIMIT = 1", "LIMIT = 2"):
        write("own/_helper.py", code)
        found.append(source_of(plugin))
    assert found[0] != found[1]
