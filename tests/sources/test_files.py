import bz2
import gzip
import json
import lzma

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import read, write
from plait import PlaitError
from plait.sources import decoding, delimited

ROWS = [("Tea, no milk", "plain"), ("面条很香", "tasty"), ("Crème brûlée", "tasty")]
CSV = 'text,label\n"Tea, no milk",plain\n面条很香,tasty\nCrème brûlée,tasty\n'
TSV = "text\tlabel\nTea, no milk\tplain\n面条很香\ttasty\nCrème brûlée\ttasty\n"
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


def zstandard(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


ORDINARY = {
    "bom.csv": "\ufeff" + CSV,
    "utf16.txt": TSV.encode("utf-16"),
    "utf16be.csv": ("\ufeff" + CSV).encode("utf-16-be"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.tsv": TSV.replace("\n", "\r"),
    "unended.CSV": CSV.rstrip(),
    "semicolons.csv": TSV.replace("\t", ";"),
    "tabs.csv": TSV,
    "commas.tsv": CSV,
    "hint.csv": "sep=;\n" + TSV.replace("\t", ";"),
    "title.csv": "Menu, by dish\n\n" + CSV,
    "title.tsv": "Menu\t\n\t\n" + TSV + "\t\n\n",
    "spelling.csv": CSV.replace("text,label", " TEXT ,Label ").replace(",tasty", ", tasty "),
    "typed.csv": 'label, text\nplain, "Tea, no milk"\ntasty, 面条很香\ntasty, Crème brûlée\n',
    "trailing.csv": CSV.replace("\n", ",,\n"),
    "joined.tsv": TSV.replace("面条", "text\tlabel\n面条"),
    "indexed.tsv": "".join(f"{n or ''}\t{line}\n" for n, line in enumerate(TSV.splitlines())),
    "quoted.tsv": "".join('"' + line.replace("\t", '"\t"') + '"\n' for line in TSV.splitlines()),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "packed.csv.bz2": bz2.compress(CSV.encode()),
    "packed.TSV.XZ": lzma.compress(TSV.encode()),
    "frames.jsonl.zst": b"".join(zstandard(line) for line in JSONL.splitlines(keepends=True)),
    "lines.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
    "array.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}, indent=1),
    "listed.jsonl": JSONL.replace('"label": ', '"label": [').replace("}", "]}"),
    "listed.csv": CSV.replace("plain", "['plain']").replace("tasty", '"[""tasty""]"'),
    "keys.jsonl": JSONL.replace('"text"', '"Text"', 1),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_clean_rows(name):
    assert read(write(name, ORDINARY[name])) == ROWS


def test_workbooks_and_parquet():
    book = openpyxl.Workbook()
    for row in [("Menu",), (), ("Text", "Label"), *ROWS, ("=1+1", 1.0)]:
        book.active.append(row)
    book.save("menu.xlsx")
    assert read("menu.xlsx") == [*ROWS, ("=1+1", "1")]
    book.create_sheet("notes", 0).append(("Collected in May",))
    book.save("menu.xlsx")
    assert read("menu.xlsx")[:3] == ROWS
    book.create_sheet("second").append(("more", "tasty"))
    book.save("menu.xlsx")
    with pytest.raises(PlaitError, match=r"second.*data\.sheet"):
        read("menu.xlsx")
    assert read("menu.xlsx", sheet="Sheet")[:3] == ROWS
    pq.write_table(pa.Table.from_pylist(RECORDS), "menu.parquet")
    assert read("menu.parquet") == ROWS


def test_strings_stay_as_written():
    rows = [("null", "01"), ("NaN", "1"), (" 1.50 ", "1.0"), ("a\u2028b\x0c", "no"), ("", "None")]
    assert read(write("a.csv", "text,label\n" + "".join(f"{a},{b}\n" for a, b in rows))) == rows
    assert read(write("a.jsonl", '{"text": 1.10, "label": true}')) == [("1.10", "true")]


def test_tabs_with_stray_quotes_keep_each_line_a_row():
    rows = [('"Open', "a"), ('5" wide', "b"), ('closed"', "a"), ('"Whole"', "b")]
    for chosen in (rows, rows[::2], [rows[3], ("bare", "a")]):
        assert (
            read(write("a.tsv", "text\tlabel\n" + "".join(f"{a}\t{b}\n" for a, b in chosen)))
            == chosen
        )


def test_tabs_with_real_quoting():
    assert read(write("a.tsv", 'text\tlabel\n"say ""hi"""\ta\nno\tb\n')) == [
        ('say "hi"', "a"),
        ("no", "b"),
    ]
    assert read(write("a.tsv", 'text\tlabel\n"one\ntwo"\ta\n')) == [("one\ntwo", "a")]


def test_headers_are_told_from_rows():
    rows = [("quite a long text", "1"), ("another long text", "0")]
    body = "".join(f"{label}\t{text}\n" for text, label in rows)
    assert read(write("a.tsv", body)) == rows
    assert read(write("a.tsv", "mood\tphrase\n" + body)) == rows
    assert read(write("a.csv", "x,y\nlong enough,a\n"), header=True, text="0", label="y") == [
        ("long enough", "a")
    ]
    assert read(write("a.csv", "text,label\n"), header=False, text="0") == [("text", "label")]


def test_pairs_and_decimal_commas():
    path = write("a.csv", "id;Sentence 1;Sentence 2;Score\n7;a, b;c;3,5\n")
    assert read(path, "regression") == [("a, b", "c", "3.5")]
    with pytest.raises(PlaitError, match="line 2: '1,234' is not a number"):
        read(write("a.csv", 'text,score\na,"1,234"\n'), "regression")


def test_plain_text_is_a_row_for_each_line_whatever_it_holds():
    content = 'text\n\n "quoted", with\ttabs; \r\n   \n' + "long " * 100_000
    assert read(write("a.txt", content), "lm") == [
        ("text",),
        (' "quoted", with\ttabs; ',),
        ("long " * 100_000,),
    ]


def test_conll():
    content = "-DOCSTART- O\n\n# sent_id = 1\n#tag\tO\nNew\tB-X\n\t\n#\tO\n"
    assert read(write("a.conll", content), "token_classification") == [
        (["#tag", "New"], ["O", "B-X"]),
        (["#"], ["O"]),
    ]
    line = '{"tokens": ["a", ""], "ner_tags": ["O", "B-X"]}'
    assert read(write("a.jsonl", line), "token_classification") == [(["a", ""], ["O", "B-X"])]
    with pytest.raises(PlaitError, match="line 2: 1 field where"):
        read(write("a.conll", "a O\nb\n"), "token_classification")


BROKEN = {
    "legacy.csv": (CSV.encode("gb18030"), r"line 3.*data\.encoding"),
    "late.csv": (
        b"text,label\n" + b"fine,a\n" * 20_000 + b"caf\xe9,a\n",
        r"line 20002.*data\.encoding",
    ),
    "unmarked.csv": ("text,label\na,b\n".encode("utf-16-le"), r"line 1.*data\.encoding"),
    "comma.csv": (CSV.replace('"', ""), "line 2: 3 fields where the header has 2"),
    "comma_unnamed.csv": ("text,label,\na, b,c,\n", "line 2: 3 fields"),
    "unclosed.csv": (CSV.replace('milk"', "milk"), "line 2: a quote"),
    "unlabelled.csv": ('text,label\n"two\nlines",a\nnone, \n', "line 4: the label is missing"),
    "unlabelled.jsonl": (JSONL + '{"text": "x", "label": null}', "line 4: the label is missing"),
    "extra.tsv": ('text\tlabel\n"open\ta\nb\tc\td\n', "line 3: 3 fields"),
    "two_texts.csv": ("review,comment,label\na,b,c\n", r"review or comment.*data\.text"),
    "two_labels.csv": ("text,mood,topic\na,b,c\n", r"mood or topic.*data\.label"),
    "same_name.csv": ("text,Text,label\na,b,c\n", "text or Text"),
    "separators.csv": ("a,b;c\nd,e;f\n", r"data\.delimiter"),
    "header.csv": ("phrase,mood\n" + "a long text,up\nanother text,down\n" * 12, r"data\.header"),
    "cut.jsonl": (JSONL[:-9], "line 3: not valid JSON"),
    "cut.json": (json.dumps(RECORDS, indent=1)[:-1], "does not end"),
    "deep.jsonl": ('{"text": "a", "label": "b", "x": ' + "[" * 101 + "]" * 101 + "}", "100 levels"),
    "deeper.json": ("[" * 200_000, "100 levels"),
    "nested.jsonl": ('{"text": "a", "label": ["b", "c"]}', "line 1: the label is a list"),
    "no_choice.jsonl": ('{"text": "a", "label": [""]}', "line 1: the label is missing"),
    "no_choice.csv": ("text,label\na,[]", "line 2: the label is missing"),
    "surrogate.jsonl": ('{"text": "\\ud83d", "label": "a"}', "surrogate"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "could not be read"),
    "cut.csv.bz2": (bz2.compress(CSV.encode())[:-12], "could not be read"),
    "cut.csv.zst": (zstandard(CSV)[:-12], "could not be read"),
    "fake.csv.xz": (CSV, "could not be read"),
    "packed.tar.xz": (lzma.compress(CSV.encode()), "does not read"),
    "fake.xlsx": (CSV, "not an Excel workbook"),
    "fake.parquet": (CSV, "not a whole Parquet"),
    "old.xls": (CSV, "does not read"),
    "empty.csv": ("\n\n", "is empty"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_refused_with_its_name_line_and_cause(name):
    content, message = BROKEN[name]
    with pytest.raises(PlaitError, match=f"{name}.*{message}"):
        read(write(name, content))


def test_a_named_encoding_is_used():
    assert read(write("a.csv", CSV.encode("gb18030")), encoding="gb18030") == ROWS


def test_a_cell_past_the_limit_is_refused(monkeypatch):
    for module in (decoding, delimited):
        monkeypatch.setattr(module, "CELL_LIMIT", 200_000)
    assert read(write("a.csv", f"text,label\n{'x' * 150_000},a\n")) == [("x" * 150_000, "a")]
    for cell in ("x" * 300_000, '"' + "x\n" * 150_000 + '"'):
        with pytest.raises(PlaitError, match="line 2: longer than the limit"):
            read(write("a.csv", f"text,label\n{cell},a\n"))


def test_a_number_may_be_typed_in_full_width():
    rows = read(write("a.csv", "text,score\na,１．５\nb,−2\n"), "regression")
    assert rows == [("a", "1.5"), ("b", "-2")]


def test_a_column_with_no_text_at_all_is_refused(cli):
    write("a.csv", "text,label\n,good\n,bad\n")
    write("b.csv", "sentence1,sentence2,label\na,,good\nb,,bad\n")
    assert cli("data", "data.train=a.csv").refuses("text is empty in every row")
    assert cli("data", "data.train=b.csv").refuses("sentence2 is empty", "data.text_pair")


def test_labels_spelled_alike_stay_apart_and_are_pointed_out(cli):
    write("a.csv", "text,label\na,good\nb,Good.\nc,bad")
    output = cli("data", "data.train=a.csv")
    assert [line["label"] for line in output.lines] == ["good", "Good.", "bad"]
    assert "different labels: good / Good.\n" in output.err
