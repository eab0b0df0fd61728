"""Mixtures, steps in tokens, and a stream that is shared out among devices."""

import itertools
from collections import Counter
from pathlib import Path

import pytest

import plait
from helpers import SMALL, assert_same_weights, sentences, train, write
from meddlers import meddle
from plait import PlaitError
from plait.config.compose import Request, compose
from plait.data.plan import BatchPlan
from plait.run.planning import make_plan

MIXTURE = [
    *("data.sources.long.train=long/*.txt", "data.sources.long.weight=1"),
    *("data.sources.short.train=short/*.txt", "data.sources.short.weight=3"),
]
LM = ["task=lm", "task.pack=false", "tokenizer=word", "trainer.max_steps=12"]


@pytest.fixture(autouse=True)
def shards():
    """Each text has a word of its own. The long ones have 12 tokens, and the others 3 or 4."""
    for shard in range(4):
        numbers = range(100 * shard + 1000, 100 * shard + 1100)
        write(f"long/{shard}.txt", "".join(f"l{n}{' far' * 10}\n" for n in numbers))
        write(f"short/{shard}.txt", "".join(f"s{n} near{' by' * (n % 2)}\n" for n in numbers))


def plan_for(*overrides):
    return make_plan(compose(Request([*SMALL, *LM, *overrides])))


def steps_of(plan, count, position=None, *layout):
    steps = plan.batches.steps_from(position or {}, *layout)
    return [select() for select in itertools.islice(steps, count)]


def rows_of(*selections):
    kept = [each for each in selections if not each.borrowed]
    return sorted(
        (tuple(example["ids"]), tuple(seed))
        for each in kept
        for example, seed in zip(each.examples, each.seeds, strict=True)
    )


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("size", ["batch_size=7", "batch_tokens=100"])
def test_a_weight_is_a_share_of_the_tokens(size, streaming):
    steps = steps_of(plan_for(*MIXTURE, size, f"data.streaming={streaming}"), 200)
    lengths = [len(ids) for ids, _ in rows_of(*steps)]
    assert sum(each for each in lengths if each == 12) / sum(lengths) == pytest.approx(0.25, 0.02)
    if size == "batch_size=7":
        assert {len(each.examples) for each in steps} == {7}
    else:
        assert abs(sum(lengths) - 200 * 100) < 12 * 4


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("size", ["batch_size=3", "batch_size=16", "batch_tokens=200"])
def test_every_layout_has_the_same_steps_and_may_take_over_at_any(size, streaming):
    plan = plan_for(*MIXTURE, size, f"data.sources.short.streaming={streaming}")
    alone = steps_of(plan, 40)
    for devices in (2, 3, 4, 6, 16):
        position = alone[4].position
        ranks = [steps_of(plan, 35, position, rank, devices) for rank in range(devices)]
        for whole, parts in zip(alone[5:], zip(*ranks, strict=True), strict=True):
            assert rows_of(*parts) == rows_of(whole)
            assert {key: n for each in parts for key, n in each.position.items()} == whole.position


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_a_device_reads_and_tokenizes_only_its_share_of_a_stream(devices, monkeypatch):
    write("held.txt", "other\n")
    plan = plan_for("data.train=long", "data.validation=held.txt", "data.streaming=true")
    task, prepared = plan.model.task, []
    prepare = task.prepare
    monkeypatch.setattr(task, "prepare", lambda rows: prepared.extend(rows) or prepare(rows))
    for unread in range(4):  # those of the other devices need not even be there
        if unread % devices:
            Path(f"long/{unread}.txt").unlink()
    rows = rows_of(*steps_of(plan, 50, None, 0, devices))
    assert len(prepared) == len({ids for ids, _ in rows}) == 400 // devices


@pytest.mark.parametrize("unlike", ["sizes", "rows"])
def test_unlike_shards_are_not_read_at_unlike_rates(unlike):
    write("held.txt", "other\n")
    write("two/a.txt", Path("long/0.txt").read_text())
    count = 9 if unlike == "sizes" else 460
    write("two/b.txt", "".join(f"s{1000 + n} one\n" for n in range(count)))
    plan = plan_for(
        "data.train=two", "data.validation=held.txt", "data.streaming=true", "batch_size=2"
    )
    rows = rows_of(*steps_of(plan, (100 + count) // 2))
    assert set(Counter(ids for ids, _ in rows).values()) == {1}


def test_token_steps_of_one_corpus_keep_the_order_and_masks_of_row_steps():
    by_rows, by_tokens = plan_for("data.train=long"), plan_for("data.train=long", "batch_tokens=96")
    assert isinstance(by_rows.batches, BatchPlan)
    for one, other in zip(steps_of(by_rows, 100), steps_of(by_tokens, 100), strict=True):
        assert rows_of(one) == rows_of(other)


@pytest.mark.parametrize("more", [[], ["data.streaming=true"], ["data.workers=2"]])
def test_a_mixture_in_tokens_has_its_length_and_resumes_exactly(more):
    settings = [*MIXTURE, "batch_tokens=100", "trainer.max_tokens=1150", "task.pack=true", *more]
    whole = train(*settings)
    assert whole.metrics["step"] == 12
    assert whole.metrics["train"]["tokens"] == pytest.approx(1200, abs=100)
    with pytest.raises(PlaitError, match="SIGTERM"):
        train(*settings, "run_dir=cut", *meddle("Terminate", step=5))
    assert_same_weights(plait.train(["resume=cut", "data.workers=0"]).run_dir, whole.run_dir)


@pytest.mark.parametrize("common", [False, True])
def test_each_source_is_scored_as_it_would_be_alone(common):
    for seed, name in enumerate(("long", "short", "common")):
        write(
            f"{name}.txt", "\n".join(" ".join(["far", *words]) for words, _ in sentences(9, seed))
        )
    held = [f"data.sources.{name}.validation={name}.txt" for name in ("long", "short")]
    held += ["data.validation=common.txt"] if common else []
    run = train(*LM, *MIXTURE, *held, "monitor=short/loss")
    scores = run.metrics["validation"]
    for name in ("long", "short"):
        assert scores[f"{name}/loss"] == pytest.approx(plait.evaluate(run, f"{name}.txt")["loss"])
    whole = "data.test=common.txt" if common else "data.test=[long.txt,short.txt]"
    assert scores["loss"] == pytest.approx(plait.evaluate(run, None, [whole])["loss"])


def test_no_source_trains_on_what_another_holds_out():
    write("both.txt", Path("long/0.txt").read_text() + Path("short/0.txt").read_text())
    corpus = plan_for("data.sources.a.train=long", "data.sources.b.train=both.txt").corpus
    train, held = ({row.text for row in corpus.splits[name]} for name in ("train", "validation"))
    assert held
    assert not train & held


def test_plait_data_shows_every_source(cli):
    output = cli("data", *MIXTURE)
    assert len(output.lines) == 800
    assert "source short:" in output.err


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["data.train=long"], ["takes the place of data.train"]),
        (["data.sources.long.wieght=2"], ["Did you mean data.sources.long.weight"]),
        (["data.sources.lnog.weight=2"], ["data.sources.lnog has no text"]),
        (["data.sources.long.weight=null"], ["set data.sources.long.weight"]),
        (["data.sources.long.weight=-1"], ["0 or more"]),
        (["data.sources.long.train=gone.txt"], ["data.sources.long", "matches no file"]),
        (["data.sources.long.train=short"], ["hold the same rows"]),
        (["data.sources.long.validation=short/0.txt"], ["score would not be true"]),
        (["task=classification"], ["running text"]),
        (["batch_tokens=3"], ["batch_tokens=3", "or more"]),
    ],
)
def test_mistakes_are_named(overrides, words, cli):
    assert cli("train", *SMALL, *MIXTURE, *overrides).refuses(*words)


def test_a_source_that_has_given_no_row_yet_resumes():
    plan = plan_for(*MIXTURE, "data.sources.short.weight=1000")
    first, second = steps_of(plan, 2)
    assert steps_of(plan, 1, first.position) == [second]


def test_readers_whose_part_is_no_whole_number_of_rows_do_not_all_round_up_together():
    plan = plan_for("data.train=long", "data.streaming=true", "batch_tokens=72")
    assert len(plan.batches.sources[0].keys) == 4
    assert {len(each.examples) for each in steps_of(plan, 20)} == {6}
