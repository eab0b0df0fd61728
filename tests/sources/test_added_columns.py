"""Columns in the names of folders, and inside cells."""

import json

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from helpers import reading, train, write
from plait.data.corpus import load_corpus

DATA = "data", "task=classification"


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("named", ["data.train=set", "data.train=set/**/*.*", "data.hub=set"])
def test_a_partitioned_table_keeps_its_columns(kind, named, cli):
    rows = [
        {"text": f"row {n}", "stars": n % 2, "year": 2020 + n % 2, "label": label}
        for n, label in enumerate(["a/b c", "好", "01"] * 2)
    ]
    table, by = pa.Table.from_pylist(rows), ["label", "year"]
    pyarrow.dataset.write_dataset(
        table, "set", format=kind, partitioning=by, partitioning_flavor="hive"
    )
    write("set/_SUCCESS", "")
    output = cli(*DATA, named)
    found = sorted(output.lines, key=lambda line: line["text"])
    assert found == [{"text": row["text"], "label": row["label"]} for row in rows]
    assert "unused columns: stars, year" in output.err


@pytest.mark.parametrize(
    ("name", "content"),
    [("0.tsv", "text\tnote\nsoup\t1\n"), ("0.csv", "soup\n"), ("0.txt", "soup\n")],
)
def test_a_partition_labels_any_table_and_lines(name, content, cli):
    for label in "ab":
        write(f"set/label={label}/{name}", content)
    assert cli(*DATA, "data.train=set").lines == [{"text": "soup", "label": n} for n in "ab"]


def test_a_stream_notices_a_renamed_partition(tmp_path):
    for label in "abcd":
        write(f"set/part={label}/0.csv", f"text\nrow {label}\n")
    how = reading("mlm", train="set", streaming=True)
    before = load_corpus(how.data, how, 0)
    (tmp_path / "set/part=d").rename("set/part=e")
    after = load_corpus(how.data, how, 0)
    assert before.fingerprints()["train"] != after.fingerprints()["train"]
    assert before.whole_train.folder != after.whole_train.folder


def test_a_renamed_partition_is_read_again_and_a_null_one_has_no_label(cli, tmp_path):
    for label in "abcd":
        write(f"set/label={label}/0.csv", f"text\nrow {label}\n")
    assert "d (1)" in cli(*DATA, "data.train=set").err
    folder = (tmp_path / "set/label=d").rename("set/label=e")
    assert "e (1)" in cli(*DATA, "data.train=set").err
    folder.rename("set/label=__HIVE_DEFAULT_PARTITION__")
    assert cli(*DATA, "data.train=set").refuses("label is missing")


RECORDS = [
    {"translation": {"en": f"tea {n}", "zh": f"茶{n}"}, "meta": {"kind": {"name": "ab"[n % 2]}}}
    for n in range(12)
]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_nested_column_is_chosen_by_its_path(name, cli):
    write("a.jsonl", "\n".join(map(json.dumps, RECORDS)))
    pq.write_table(pa.Table.from_pylist(RECORDS), "a.parquet")
    plain = "data", "task=mlm", f"data.train={name}"
    assert cli(*plain).refuses("translation.en", "translation.zh")
    assert cli(*plain, "data.text=translation").refuses("data.text=translation.en")
    assert cli(*plain, "data.text=translation.fr").refuses("names no column", "translation.zh")
    output = cli(*plain, "data.text=translation.zh")
    assert output.lines[1] == {"text": "茶1"}
    assert "unused columns: meta, translation.en\n" in output.err


def test_a_model_remembers_its_nested_columns(cli):
    write("a.jsonl", "\n".join(map(json.dumps, RECORDS)))
    chosen = "data.text=translation.en", "data.text_pair=translation.zh"
    run = train(DATA[1], "data.train=a.jsonl", *chosen, "data.label=meta.kind.name").run_dir
    assert cli("evaluate", run, "data.test=a.jsonl").lines[0]["rows"] == 12
    by_file = cli("predict", run, "--input=a.jsonl").lines[0]
    assert by_file == pytest.approx(cli("predict", run, "tea 0", "茶0").lines[0])
