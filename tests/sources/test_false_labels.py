"""What is no label does not become a class."""

import re
import zipfile

import datasets
import openpyxl
import pytest

from helpers import read, write
from plait import PlaitError

DATA = "data", "task=classification"


def labelled(*labels):
    rows = "".join(f"row {n},{label}\n" for n, label in enumerate(labels))
    return f"data.train={write('a.csv', f'text,label{chr(10)}{rows}')}"


def labels_of(output):
    return [line["label"] for line in output.lines]


def test_one_number_in_two_spellings_is_refused(cli):
    assert cli(*DATA, labelled(0, 1, "1.0")).refuses("line 4", "1.0", "line 3")
    assert cli(*DATA, labelled("2.00", "2.0")).refuses("line 2", "2.00")
    assert labels_of(cli(*DATA, labelled("-1.0", "a"), "data.unlabelled=-1")) == ["a"]
    for apart in (["1.0", "0.0"], ["1", "01"], ["1.1", "1.10"]):
        assert labels_of(cli(*DATA, labelled(*apart))) == apart


@pytest.mark.parametrize(
    "labels",
    [[-1, *[0, 1] * 10], [-1, 0, 1, 2], [-1, "good", "bad"], ["-1.0", *["0.0", "1.0"] * 10]],
)
def test_a_mark_for_unlabelled_is_refused_with_advice_that_works(labels, cli):
    mark, named = str(labels[0]), labelled(*labels)
    assert cli(*DATA, named).refuses("line 2", f"data.unlabelled={mark}", "data.unlabelled=[]")
    output = cli(*DATA, named, f"data.unlabelled={mark}")
    assert labels_of(output) == list(map(str, labels[1:]))
    assert f"left out: 1 row whose label is {mark}\n" in output.err
    assert labels_of(cli(*DATA, named, "data.unlabelled=[]"))[0] == mark


@pytest.mark.parametrize(
    "labels", [[-1, *[1] * 30], [-1, "+1"], [-1, 0, 1], [-1, *[-2, 0, 1, 2] * 9], ["-", "+"]]
)
def test_the_end_of_a_scale_is_a_class(labels, cli):
    assert labels_of(cli(*DATA, labelled(*labels))) == list(map(str, labels))


def test_rows_with_a_blank_label_or_any_listed_one_can_be_left_out(cli):
    named = labelled("a", "", "?", "b")
    assert cli(*DATA, named).refuses("line 3", "data.unlabelled=''")
    assert labels_of(cli(*DATA, named, "data.unlabelled=")) == ["a", "?", "b"]
    assert labels_of(cli(*DATA, named, "data.unlabelled=[?,'']")) == ["a", "b"]
    assert cli(*DATA, named, "data.unlabelled=[a,b,?,'']").refuses("no row that has a label")


@pytest.mark.parametrize("form", ["saved", "parquet"])
def test_rows_that_a_data_set_marks_as_unlabelled_are_left_out(form, cli):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["x", "y"])
    )
    labels = {"train": [-1, 0, 1, -1], "validation": [0, -1], "test": [-1, 1]}
    tables = {
        name: datasets.Dataset.from_dict(
            {"text": [f"{name} {n}" for n in range(len(each))], "label": each}, features
        )
        for name, each in labels.items()
    }
    if form == "saved":
        datasets.DatasetDict(tables).save_to_disk("set")
    for name in tables if form == "parquet" else ():
        tables[name].to_parquet(f"set/{name}.parquet")
    for _ in ("read", "cached"):
        output = cli(*DATA, "data.hub=set")
        assert labels_of(output) == ["x", "y"]
        assert re.findall(r"left out: (\d)", output.err) == ["2", "1", "1"]


def workbook(text, label, cached=None):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("fine", "a"), (text, label)]:
        book.active.append(row)
    book.save("a.xlsx")
    if cached is not None:  # as Excel saves a formula's result
        with zipfile.ZipFile("a.xlsx") as source:
            parts = {name: source.read(name) for name in source.namelist()}
        sheet = "xl/worksheets/sheet1.xml"
        saved = rf'<c r="B3" t="{"e" if "#" in cached else "str"}">\1<v>{cached}</v>'
        parts[sheet] = re.sub('<c r="B3">(<f>.*?</f>)<v ?(/>|></v>)', saved, parts[sheet].decode())
        with zipfile.ZipFile("a.xlsx", "w") as target:
            for name, content in parts.items():
                target.writestr(name, content)
    return "a.xlsx"


FORMULA = '=IF(C3>0,"b","")'


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("more", FORMULA), "label is the formula =IF"),
        (("more", FORMULA, ""), "label is missing"),
        (("more", FORMULA, "#N/A"), "label is #N/A"),
        (("more", "#DIV/0!"), "label is #DIV/0!"),
        (("=LOWER(C3)", "b"), "text is the formula"),
        (("#NAME?", "b"), r"text is #NAME\?"),
    ],
)
def test_a_formula_with_no_value_is_refused(cells, message):
    with pytest.raises(PlaitError, match=f"a.xlsx, line 3: the {message}"):
        read(workbook(*cells))


def test_a_formula_gives_its_value_and_an_error_in_a_csv_file_is_no_label():
    assert read(workbook("more", FORMULA, "b"))[1] == ("more", "b")
    path = write("a.csv", "text,label\n#N/A,a\nmore,#N/A\n")
    with pytest.raises(PlaitError, match="line 3: the label is #N/A"):
        read(path)
    assert read(path, unlabelled="#N/A") == [("#N/A", "a")]
