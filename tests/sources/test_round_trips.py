"""Any table that Python's csv or json module writes reads back unchanged."""

import csv
import io
import json

from hypothesis import assume, given
from hypothesis import strategies as st

from helpers import read, seeded_examples, write

TRICKY = st.sampled_from([*'"",;|\t\n\r \'\\a1中\u2028\x85\ufeff', "null", "text", "label"])
ANY = st.characters(exclude_categories=["Cs"], exclude_characters="\0")
TEXTS = st.lists(TRICKY | ANY, max_size=8).map("".join)
LABELS = TEXTS.map(str.strip).filter(bool)
# A row that repeats the header is taken for one.
TABLES = st.lists(
    st.tuples(TEXTS, LABELS).filter(lambda row: row != ("text", "label")), min_size=1, max_size=6
)
seeded = seeded_examples(600)


@seeded
@given(
    TABLES,
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["csv", "tsv"]),
    st.sampled_from([1, -1]),
)
def test_csv(rows, delimiter, quoting, encoding, kind, order):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        row[::order] for row in [("text", "label"), *rows]
    )
    if delimiter == "\t":  # where every line has two fields, a line is a row
        lines = [line for line in io.StringIO(text.getvalue(), newline="") if line.strip()]
        assume(len(lines) == len(rows) + 1 or any(line.count("\t") != 1 for line in lines))
    assert read(write(f"table.{kind}", text.getvalue().encode(encoding))) == rows


@seeded
@given(TABLES, st.booleans(), st.sampled_from(["lines", None, 2]))
def test_json(rows, ascii_only, layout):
    records = [{"label": label, "text": text} for text, label in rows]
    if layout == "lines":
        content = "\n".join(json.dumps(record, ensure_ascii=ascii_only) for record in records)
    else:
        content = json.dumps(records, ensure_ascii=ascii_only, indent=layout)
    assert read(write("table.jsonl" if layout == "lines" else "table.json", content)) == rows
