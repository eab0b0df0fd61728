import itertools
from pathlib import Path

import pytest

import plait
from helpers import assert_same_weights, reading, sentences, task_for, tokenizer_for, train, write
from plait.data.corpus import load_corpus
from plait.data.stream import Stream
from plait.data.summary import summarise


def table(name, rows):
    return write(name, "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))


def corpus_of(target="lm", **options):
    how = reading(target, streaming=True, **options)
    return load_corpus(how.data, how, 0)


def texts_of(corpus, words):
    tokenizer = tokenizer_for(words)
    stream = Stream(corpus, task_for("lm", tokenizer, pack=False), 0, 1, corpus.kept_from_stream())
    for item in stream.read(0, {}):
        yield tokenizer.decode(item.content["ids"][:-1])


def test_a_stream_sorted_by_label_trains_the_unstreamed_model():
    rows = [(" ".join(words), topic) for words, topic in sentences(200)]
    table("a.csv", sorted(rows, key=lambda row: row[1]))
    settings = "task=classification", "data.train=a.csv", "data.shuffle_rows=20"
    streamed = train(*settings, "data.streaming=true")
    assert_same_weights(streamed.run_dir, train(*settings).run_dir)
    assert "read whole" in (streamed.run_dir / "train.log").read_text()


@pytest.mark.parametrize("target", ["classification", "regression"])
@pytest.mark.parametrize(
    ("label", "streams"),
    [
        (lambda n: n // 500, False),  # the start, which is all that is looked at, has one label
        (lambda n: n // 3, False),
        (lambda n: int(n > 25), False),
        (lambda n: n // 60 * 15 + n % 15, False),  # topics one after another, each mixed
        (lambda n: int(n % 10 < (2 if n < 150 else 8)), False),
        (lambda n: n * n % 11, True),
        (lambda n: int(n % 37 == 5), True),
    ],
)
def test_only_sorted_rows_are_read_whole(label, streams, target, monkeypatch):
    monkeypatch.setattr("plait.data.corpus.HEAD_ROWS", 300)
    corpus = corpus_of(
        target, train=str(table("a.csv", ((f"t {n}", label(n)) for n in range(999))))
    )
    assert (bool(corpus.stream), corpus.whole_train.rows) == (streams, 300 if streams else 999)


def test_a_file_for_each_label_counts_as_sorted():
    for label in range(30):
        table(f"set/{label}.csv", ((f"text {label} {n}", label) for n in range(5)))
    assert len(corpus_of("classification", train="set").labels["label"]) == 30


@pytest.mark.parametrize("role", ["validation", "test"])
def test_scored_texts_in_a_shard_that_was_not_sampled_are_not_trained_on(role):
    words = [f"w{n}" for n in range(40)]
    for word in words:
        write(f"set/{word}.txt", word)
    write("other.txt", "other")
    sampled = {row.text for row in corpus_of(train="set").whole_train}
    write("held.txt", "\n".join(set(words) - sampled))
    corpus = corpus_of(train="set", **{"validation": "other.txt", role: "held.txt"})
    assert set(itertools.islice(texts_of(corpus, words), 80)) == sampled
    assert not any("0 of these texts" in line for line in summarise(corpus))


@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), Path.unlink])
def test_a_shard_that_is_emptied_or_removed_is_named(damage):
    for word in "abc":
        write(f"{word}.txt", word)
    stream = texts_of(corpus_of(train="[ab].txt", validation="c.txt"), ["a", "b"])
    next(stream)
    damage(Path("b.txt"))
    with pytest.raises(plait.PlaitError, match=r"b\.txt has been cut short"):
        list(itertools.islice(stream, 10))


def test_a_stream_of_nothing_but_scored_texts_ends():
    for name in "ab":
        write(f"{name}.txt", "same")
    with pytest.raises(plait.PlaitError, match="no text to train on"):
        next(texts_of(corpus_of(train="a.txt", validation="b.txt"), ["same"]))


def test_the_embedded_sample_streams():
    assert next(texts_of(corpus_of(), ["a"]))


def test_a_label_that_the_streams_start_lacks_is_blamed_on_streaming():
    table("a.csv", ((f"text {n}", n % 2) for n in range(40)))
    table("b.csv", [("other", 2)])
    with pytest.raises(plait.PlaitError, match=r"data\.streaming off"):
        corpus_of("classification", train="a.csv", validation="b.csv")
