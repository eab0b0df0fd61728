"""The shapes of data that the embedding and reranking tasks take."""

import json

import pytest

from helpers import train, write

A, B, C = "where do cats sleep", "cats sleep on the warm sill", "bread rises in an hour"
PAIR = {"query": A, "positive": B}


def table(header, first):
    """With enough other rows, all different, to tell texts from labels."""
    rest = [
        first.replace(A, f"{A} {number}").replace(B, f"{B} {number}").replace(C, f"{C} {number}")
        for number in range(5)
    ]
    return write("a.csv", "\n".join(filter(None, [header, first, *rest])) + "\n")


def shown(cli, path, *settings, task="embedding"):
    return cli("data", f"task={task}", f"data.train={path}", *settings)


SHAPES = [
    ("query,positive", f"{A},{B}", PAIR),
    ("Positive,id,Anchor", f"{B},7,{A}", PAIR),
    ("question,answer,category", f"{A},{B},pets", PAIR),
    ("问题,答案", f"{A},{B}", PAIR),
    ("body,query", f"{B},{A}", PAIR),
    ("title,text", f"{A},{B}", PAIR),
    ("", f"{A},{B}", PAIR),
    ("query,positive,score", f"{A},{B},0.9", PAIR),
    ("query,positive,negative", f"{A},{B},{C}", PAIR | {"negative": [C]}),
    ("query,pos,neg_1,neg_2,neg_3", f"{A},{B},{C},,[1] no", PAIR | {"negative": [C, "[1] no"]}),
    ("query,positive,negative,negative", f"{A},{B},{C},no", PAIR | {"negative": [C, "no"]}),
    ("query,positive,negatives", f"""{A},{B},"['{C}', 'no']\"""", PAIR | {"negative": [C, "no"]}),
    ("sentence1,sentence2,score", f"{A},{B},3.5", {"text": A, "text_pair": B, "score": "3.5"}),
    ("query,passage,label", f"{A},{B},0", {"text": A, "text_pair": B, "score": "0"}),
    ("question,answer,label", f"{A},{B},TRUE", {"text": A, "text_pair": B, "score": "1"}),
    ("id,Answer text,Question text", f"1,{B},{A}", PAIR),
    ("text1,text2,label", f"{A},{B},not_equivalent", {"text": A, "text_pair": B, "score": "0"}),
    ("", f"{A},{B},1", {"text": A, "text_pair": B, "score": "1"}),
    ("text,label", f"{A},3", {"text": A, "label": "3"}),
    ("query,intent", f"{A},pets", {"text": A, "label": "pets"}),
    ("", f"{A},pets", {"text": A, "label": "pets"}),
]


@pytest.mark.parametrize(("header", "line", "row"), SHAPES)
def test_the_columns_say_what_the_rows_are(header, line, row, cli):
    assert shown(cli, table(header, line)).lines[0] == row


@pytest.mark.parametrize(
    ("header", "line", "words", "settings", "row"),
    [
        ("title,text,label", f"{A},{B},2", "data.score=label", ["data.positive=text"], PAIR),
        (
            "question,answer,is_match",
            f"{A},{B},0",
            "data.positive=answer",
            ["data.score=is_match"],
            {"text": A, "text_pair": B, "score": "0"},
        ),
        (
            "question,context,answer",
            f"{A},{B},{C}",
            "context or answer",
            ["data.positive=context"],
            PAIR,
        ),
        (
            "",
            f"{A},{B},{C}",
            "data.negative",
            ["data.query=0", "data.positive=1", "data.negative=2"],
            PAIR | {"negative": [C]},
        ),
        (
            "",
            f"{A},positive",
            "data.header",
            ["data.header=false"],
            {"text": A, "label": "positive"},
        ),
        (
            "query,passage,negative,label",
            f"{A},{B},{C},0",
            "data.score=label",
            ["data.positive=passage"],
            PAIR | {"negative": [C]},
        ),
        ("Customer question,Agent reply", f"{A},{B}", "data.header", ["data.header=true"], PAIR),
        (
            "question,answer,verdict",
            f"{A},{B},Incorrect",
            "data.score=verdict",
            ["data.score=verdict"],
            {"text": A, "text_pair": B, "score": "0"},
        ),
        ("asked,told", f"{A},{B}", "data.header", ["data.header=true"], PAIR),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused_with_the_way_out(
    header, line, words, settings, row, cli
):
    path = table(header, line)
    assert shown(cli, path).refuses(words)
    assert shown(cli, path, *settings).lines[0] == row


@pytest.mark.parametrize(
    ("header", "line", "words"),
    [
        ("text", A, ["no usable pair", "data.query"]),
        ("query,positive", f"{A},", ["line 2", "no usable pair"]),
        ("query,positive", f" ,{B}", ["line 2", "query is blank"]),
        ("query,positive,negative", f"{A},{B},{B.upper()} ", ["line 2", "same as the positive"]),
        ("sentence1,sentence2,label", f"{A},{B},perhaps", ["line 2", "not a number"]),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(header, line, words, cli):
    assert shown(cli, table(header, line)).refuses(*words)


def test_numbered_labels_of_inference_are_not_taken_for_scores(cli):
    path = write(
        "a.csv", "sentence1,sentence2,label\n" + "".join(f"{A},{B},{n}\n" for n in range(3))
    )
    assert shown(cli, path).refuses("If higher is better")


def test_each_of_several_positives_is_a_row(cli):
    record = {"query": A, "pos": [B, {"title": "Cats", "text": "they nap"}], "neg": [C]}
    path = write("a.jsonl", json.dumps(record))
    positives = B, "Cats they nap"
    assert shown(cli, path).lines == [PAIR | {"positive": n, "negative": [C]} for n in positives]
    assert shown(cli, path, task="reranking").lines == [
        {"query": A, "passage": text, "label": label}
        for text, label in zip((*positives, C), "110", strict=True)
    ]


def test_a_reranker_takes_labelled_pairs_and_needs_wrong_ones(cli):
    row = {"query": A, "passage": B, "label": "2"}
    for header in ("query,passage,label", "question,answer,relevance", ""):
        assert shown(cli, table(header, f"{A},{B},2"), task="reranking").lines[0] == row
    triples = table("query,passage,negative", f"{A},{B},{C}")
    assert [row["label"] for row in shown(cli, triples, task="reranking").lines[:2]] == ["1", "0"]
    only_right = table("query,positive", f"{A},{B}")
    assert shown(cli, only_right, task="reranking").refuses("no wrong passage", "task=embedding")


def test_the_files_of_a_split_may_differ_in_negatives_but_not_in_shape(cli):
    write("a/1.csv", f"query,positive\n{A},{B}\n")
    write("a/2.csv", f"query,positive,negative\nwhat rises,{C},{B}\n")
    assert len(shown(cli, "a").lines) == 2
    write("a/3.csv", f"text,label\n{A},pets\n")
    assert shown(cli, "a").refuses("3.csv", "labelled texts")


def test_a_model_reads_what_a_file_has_beyond_the_columns_that_it_was_trained_on(cli):
    write("a.csv", "question,answer\n" + "".join(f"cat {n},the cat {n}\n" for n in range(40)))
    folder = train("encoder=bert", "task=embedding", "data.train=a.csv").run_dir
    write("b.csv", f"question,answer,label\n{A},{B},1\n{A},{C},0\n")
    assert "spearman" in cli("evaluate", folder, "data.test=b.csv", "--no-report").lines[0]
