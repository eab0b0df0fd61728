"""Tagged sentences read back unchanged from each layout in which tools save them."""

import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import read, seeded_examples, write
from plait import PlaitError

TASK = "token_classification"
TRICKY = st.sampled_from(
    [*"#\"',;|[]\\_=1.中", "#tag", '""', "n't", "null", "text", "label", "word", "id", "O", "3-4"]
)
ANY = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=5)
TAGS = st.sampled_from(["O", "B-PER", "I-PER", "B-地点"])
seeded = seeded_examples(150)


def corpora(words=TRICKY | ANY):
    """Ordinary sentences stand among the odd ones, as they do in any real file."""
    odd = st.lists(st.lists(st.tuples(words, TAGS), min_size=1, max_size=5), max_size=3)
    usual = [[("Ann", "B-PER"), ("sings", "O"), ("well", "O")] * 3] * 2
    mixed = odd.flatmap(lambda each: st.permutations([*each, *usual]))
    return mixed.map(lambda each: [tuple(map(list, zip(*pairs, strict=True))) for pairs in each])


def lines_of(sentences, line, above=""):
    return "".join(
        above.format(number)
        + "".join(line.format(*pair, n) for n, pair in enumerate(zip(*each, strict=True), 1))
        + "\n"
        for number, each in enumerate(sentences)
    )


def table_of(rows, delimiter=","):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def word_rows(sentences):
    return [(n, *pair) for n, each in enumerate(sentences) for pair in zip(*each, strict=True)]


@seeded
@given(
    corpora(TRICKY | ANY | st.just(" ")),
    st.sampled_from(["{0} {1}\n", "{0}\t{1}\n", "{0} _ _ {1}\n", "{0}\tNN\t{1}\r\n"]),
    st.sampled_from(["", "# id = {}\n", "# sent_id = {}\n# text = a b c\n", "-DOCSTART- O\n\n"]),
    st.sampled_from(["conll", "txt", "bio"]),
)
def test_conll(sentences, line, above, kind):
    assert read(write(f"a.{kind}", lines_of(sentences, line, above)), TASK) == sentences


@seeded
@given(
    corpora((TRICKY | ANY).filter(lambda word: word != '""')),  # which a writer's "" could be
    st.sampled_from(["", "word\ttag\n", "Token\tLabel\n"]),
    st.sampled_from(["{0}\t{1}\n", "{2}\t{0}\t{1}\n"]),
)
def test_a_word_on_each_line_of_a_tsv(sentences, header, line):
    header = "position\t" * (header != "" and "2" in line) + header
    assert read(write("a.tsv", header + lines_of(sentences, line)), TASK) == sentences


@seeded
@given(corpora(TRICKY | ANY | st.just("New York")), st.sampled_from(["conllu", "conll", "txt"]))
def test_conll_u(sentences, kind):
    rest = "\t_" * 8
    line = "{2}-9\tall" + rest + "\n{2}\t{0}\t_\t{1}\tX\t_\t0\t_\t_\t_\n{2}.1\tnone" + rest + "\n"
    path = write(f"a.{kind}", lines_of(sentences, line, "# newdoc\n# sent_id = {}\n"))
    assert read(path, TASK) == sentences
    assert read(path, TASK, label="xpos") == [(each, ["X"] * len(each)) for each, _ in sentences]


@seeded
@given(
    corpora(TRICKY | ANY | st.just("New York")),
    st.sampled_from([(), ("sentence_id", "words", "labels"), ("Sentence", "Token", "NER")]),
    st.sampled_from([(",", "csv"), (";", "csv"), ("\t", "tsv")]),
)
def test_a_word_in_each_row_with_its_sentence(sentences, header, form):
    content = table_of([header, *word_rows(sentences)], form[0])
    assert read(write(f"a.{form[1]}", content), TASK) == sentences


@seeded
@given(corpora(), st.sampled_from([(), ("word", "tag")]), st.sampled_from([(), ("", "")]))
def test_a_word_in_each_row_with_empty_rows_between(sentences, header, gap):
    rows = [row for each in sentences for row in [*zip(*each, strict=True), gap]]
    assert read(write("a.csv", table_of([header, *rows])), TASK) == sentences


@seeded
@given(
    corpora(TRICKY | ANY | st.sampled_from([" ", "a b", "\n"])),
    st.sampled_from([str, json.dumps, lambda each: str(np.array(each, dtype=object))]),
    st.sampled_from([(",", "csv"), ("\t", "tsv")]),
)
def test_lists_in_cells(sentences, spell, form):
    rows = [("tokens", "ner_tags"), *(map(spell, each) for each in sentences)]
    assert read(write(f"a.{form[1]}", table_of(rows, form[0])), TASK) == sentences


@seeded
@given(corpora(TRICKY | ANY | st.just(" ")))
def test_lists_in_json(sentences):
    records = [json.dumps({"tokens": words, "tags": tags}) for words, tags in sentences]
    assert read(write("a.jsonl", "\n".join(records)), TASK) == sentences


def doccano(text, spans):
    return {"id": 1, "text": text, "label": spans, "Comments": []}


def doccano_with_relations(text, spans):
    found = [{"start_offset": start, "end_offset": end, "label": n} for start, end, n in spans]
    return {"id": 1, "text": text, "entities": found, "relations": []}


def label_studio_min(text, spans):
    found = [{"start": a, "end": b, "text": text[a:b], "labels": [n]} for a, b, n in spans]
    return {"text": text, "annotator": 1} | ({"ner": found} if found else {})


def label_studio(text, spans):
    values = label_studio_min(text, spans).get("ner", [])
    result = [{"from_name": "marks", "type": "labels", "value": each} for each in values]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": result}], "predictions": []}


@seeded
@given(
    corpora(st.sampled_from(["Müller", "हिन्दी", "USB20", "中", "😀", ",", '"', "[", "007"])),
    st.sampled_from([doccano, doccano_with_relations, label_studio_min, label_studio]),
    st.sampled_from([" ", "  ", "\r\n"]),
)
def test_spans(sentences, tool, space):
    records, expected = [], []
    for words, tags in sentences:
        text, spans, mended = "", [], []
        for word, tag in zip(words, tags, strict=True):
            goes_on = tag == "I-PER" and mended[-1:] in (["B-PER"], ["I-PER"])
            start = spans.pop()[0] if goes_on else len(text)
            spans += [[start, len(text + word), tag[2:]]] if tag != "O" else []
            mended.append(tag if goes_on else tag.replace("I-", "B-"))
            text += word + space
        records.append(tool(text, spans[::-1]))
        expected.append((words, mended))
    assert read(write("a.json", json.dumps(records)), TASK) == expected


ROWS = [(7, "Ann", "NNP", "B-PER"), (7, "sings", "VB", "O"), (8, "2020", "CD", "O")]
SENTENCES = [(["Ann", "sings"], ["B-PER", "O"]), (["2020"], ["O"])]


def test_typed_tables_and_workbooks_with_a_word_in_each_row():
    records = [dict(zip(("id", "token", "pos", "tag"), row, strict=True)) for row in ROWS]
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    book = openpyxl.Workbook()
    book.active.append(("Sentence #", "Word", "POS", "Tag"))
    for first, row in zip(("Sentence: 1", None, "Sentence: 2"), ROWS, strict=True):
        book.active.append((first, *row[1:]))
    book.save("a.xlsx")
    for path in ("a.parquet", "a.xlsx", write("a.jsonl", "\n".join(map(json.dumps, records)))):
        assert read(path, TASK) == SENTENCES
        assert read(path, TASK, label="pos")[0][1] == ["NNP", "VB"]


@pytest.mark.parametrize(
    "content",
    [
        "B-PER\tAnn\nO\tsings\n\nO\t2020\n",
        "# id 5e\tdomain=en\nAnn _ _ B-PER\nsings _ _ O\n\n# id 6f\tdomain=en\n2020 _ _ O\n",
        "#\thttp://a.example\t[2009]\n1\tAnn\tx\tB-PER\n2\tsings\tx\tO\n\n1\t2020\tx\tO\n",
        "# global.columns = ID FORM NER\n1\tAnn\tB-PER\n2\tsings\tO\n\n1\t2020\tO\n",
        "sentence_id,word,tag\n1,Ann,B-PER\n,,\n1,sings,O\n2,2020,O\n",
        "doc_id,word,tag\n1,Ann,B-PER\n1,sings,O\n\n1,2020,O\n",
        "doc_id,sent_id,word,tag\n1,1,Ann,B-PER\n1,1,sings,O\n2,1,2020,O\n",
        "tokens,spans,ner_tags\nAnn sings,PER: Ann,B-PER O\n2020,,O\n",
        "Ann\tB-PER\n# doc3\nsings\tO\n\n2020\tO\n",
        "tokens\ttags\nAnn sings\tB-PER O\n2020\tO\n",
    ],
)
def test_other_ways_to_write_the_same(content):
    assert read(write("a.txt", content), TASK) == SENTENCES


def test_a_tag_may_hold_a_space():
    path = write("a.csv", "sentence_id,word,tag\n1,Emma,B-work of art\n1,is,O\n1,here,O\n")
    assert read(path, TASK) == [(["Emma", "is", "here"], ["B-work of art", "O", "O"])]


def test_the_summary_says_how_sentences_were_found(cli):
    write("a.csv", table_of([("sentence_id", "word", "pos", "tag"), *ROWS]))
    summary = cli("data", f"task={TASK}", "data.train=a.csv").err
    assert "new sentence where sentence_id changes" in summary
    assert "unused columns: pos\n" in summary


def spanned(text, *spans):
    return json.dumps(doccano(text, list(spans)))


def annotated(*results):
    annotations = [label_studio("Ann sings", each)["annotations"][0] for each in results]
    return json.dumps({"id": 4, "data": {"text": "Ann sings"}, "annotations": annotations})


REFUSED = {
    "unbroken.csv": ("word,tag\n" + "a,O\n" * 201, "nothing to say where a sentence ends"),
    "unbroken.tsv": ("a\tO\n" * 201, "nothing to say where a sentence ends"),
    "annotator.iob2": ("1\tAnn\tB-PER\tjo\n2\tsings\tO\t-\n", "last column, or column 2"),
    "error.csv": ("sentence_id,word,tag\n1,a,O\n1,b,#N/A\n", "the label is #N/A"),
    "no_tags.jsonl": ('{"text": "a", "tags": ["O"]}\n{"text": "b", "tags": []}', "but 0 tags"),
    "inclusive.jsonl": (
        json.dumps(
            {"text": "Ann", "spans": [{"start": 0, "end": 2, "type": "P", "entity": "Ann"}]}
        ),
        "is 'An', not 'Ann'",
    ),
    "shuffled.csv": ("sentence_id,word,tag\n1,a,O\n2,b,O\n1,c,O\n", "line 4: sentence 1 began"),
    "untagged.tsv": ("a\tO\nb\tO\nc\n", "line 3: 1 field"),
    "cut.csv": ("tokens,tags\n['a'],['O']\n['b'],['O']\n['a' ... 'z'],['O']", "line 4.*whole list"),
    "overlap.jsonl": (spanned("New York Times", [0, 14, "ORG"], [0, 8, "LOC"]), "overlaps a LOC"),
    "past.jsonl": (spanned("Ann", [0, 4, "PER"]), "line 1: the PER from 0 to 4.*runs past"),
    "shape.jsonl": (spanned("Ann", ["PER", 0, 3]), "a span is not"),
    "emoji.jsonl": (spanned("😀我在北京住", [3, 5, "LOC"]), r"task\.offsets"),
    "moved.jsonl": (
        json.dumps(label_studio_min("Ann sings", [[0, 3, "PER"]])).replace('"Ann"', '"Bob"'),
        "is 'Ann', not 'Bob'",
    ),
    "two.jsonl": (annotated([[0, 3, "PER"]], []), "task 4 disagree"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_ambiguous_is_refused(name):
    content, message = REFUSED[name]
    with pytest.raises(PlaitError, match=f"{name}.*{message}"):
        read(write(name, content), TASK)


def test_a_column_with_one_tag_is_refused(cli):
    write("a.conll", "a _\nb _\n\nc _\n")
    assert cli("data", f"task={TASK}", "data.train=a.conll").refuses("every word has the tag _")


def test_spans_may_count_an_emoji_as_two(cli):
    for start in (7, 9):
        path = write("a.jsonl", spanned("😀😀 See Oslo now", [start, start + 4, "LOC"]))
        assert read(path, TASK)[0][1] == ["O", "O", "O", "B-LOC", "O"]
    write("a.jsonl", spanned("😀我在北京住", [4, 6, "LOC"]))
    for unit, first in (("utf-16", "北"), ("characters", "京")):
        (row,) = cli("data", f"task={TASK}", "data.train=a.jsonl", f"task.offsets={unit}").lines
        assert row["words"][row["label"].index("B-LOC")] == first


def test_a_span_cuts_a_word_and_the_summary_counts_it(cli):
    write("a.jsonl", spanned("antiNATO talk", [4, 9, "ORG"], [4, 9, "ORG"]))
    output = cli("data", f"task={TASK}", "data.train=a.jsonl")
    assert output.lines[0]["words"] == ["anti", "NATO", "talk"]
    assert output.lines[0]["label"] == ["O", "B-ORG", "O"]
    assert "1 row with a span that starts or ends inside a word" in output.err


def test_label_studio_s_other_exports(cli):
    tasks = [annotated([[0, 3, "PER"]], [[0, 3, "PER"]]), annotated()]
    output = cli("data", f"task={TASK}", f"data.train={write('a.jsonl', chr(10).join(tasks))}")
    assert [line["label"] for line in output.lines] == [["B-PER", "O"]]
    assert "left out: 1 row that nobody has annotated" in output.err

    spans = json.dumps(label_studio_min("Ann sings", [[0, 3, "PER"]])["ner"])
    path = write(
        "a.csv", table_of([("id", "label", "text"), (1, spans, "Ann sings"), (2, "", "2020")])
    )
    assert read(path, TASK) == SENTENCES

    choice = {"from_name": "mood", "type": "choices", "value": {"choices": ["good"]}}
    task = {
        "data": {"body": "The soup was warm", "label": "bad"},
        "annotations": [{"result": [choice]}],
    }
    assert read(write("a.json", json.dumps([task]))) == [("The soup was warm", "good")]
    several = {"text": "Soup", "labels": {"choices": ["b", "a"]}}
    assert read(write("a.json", json.dumps([several])), "multi_label") == [("Soup", ["a", "b"])]


def test_only_what_prodigy_accepted_is_learned(cli):
    span = {"start": 0, "end": 3, "label": "PER"}
    records = [
        {"text": f"{text} now", "tokens": [{"text": text}], "spans": [span], "answer": answer}
        for text, answer in [("Ran", "reject"), ("Ann", "accept"), ("Sat", "ignore")]
    ]
    write("a.jsonl", "\n".join(map(json.dumps, records)))
    output = cli("data", f"task={TASK}", "data.train=a.jsonl")
    assert [line["words"] for line in output.lines] == [["Ann", "now"]]
    assert "left out: 1 row whose answer is reject" in output.err
