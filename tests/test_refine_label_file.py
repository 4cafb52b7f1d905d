"""The label file, as it comes back from a spreadsheet."""

import pandas as pd
import pytest

from dasweep.data.read_options import ReadOptions
from dasweep.errors import BadInput
from dasweep.refinement.label_file import read_label_rows, read_target_labels, write_label_rows

OPTIONS = ReadOptions("churn")


def read_text(tmp_path, text, classes=("leaves", "stays")):
    path = tmp_path / "labels.csv"
    path.write_text(text, encoding="utf-8")
    return read_target_labels(path, OPTIONS, classes, row_count=2000)


@pytest.mark.parametrize(
    "text",
    [
        "row,age,churn\n1200,31,stays\n7,45,leaves\n9,50,\n",
        "row;age;churn\r\n7;45,5;Leaves \r\n1.200;31;STAYS\r\n;;\r\n",
        '\ufeffChurn,note,Row\nstays,"unsure, ask","1,200"\nleaves,,7.0\n?,,9\n',
        "row,age,churn\n7,45,leaves\n7,45,leaves\n1200,31,stays\n9,50\n",
        "row,label\n7,leaves\n1200,stays\n",
    ],
)
def test_spreadsheet_variants_give_the_same_labels(tmp_path, text):
    assert read_text(tmp_path, text) == {7: 0, 1200: 1}


def test_workbook_gives_the_same_labels(tmp_path):
    pd.DataFrame({"row": [7, 9, 3], "churn": [1, None, 0]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert read_target_labels(tmp_path / "a.xlsx", OPTIONS, [0, 1], 10) == {7: 1, 3: 0}


@pytest.mark.parametrize(
    ("classes", "cell", "expected"),
    [
        ([False, True], "TRUE", 1),
        (["001", "007"], "7", 1),
        (["N", "Y"], "y", 1),
        (["a", "A"], "A", 1),
        (["<50K", "=50K"], "'=50K", 1),
        (["EU", "NA"], "NA", 1),
        (["cat", "other"], "other", 1),
        (["cat", "dog"], "Other", -1),
    ],
)
def test_class_is_matched_as_a_spreadsheet_spells_it(tmp_path, classes, cell, expected):
    assert read_text(tmp_path, f"row,churn\n3,{cell}\n", classes) == {3: expected}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,churn\n3,stays\n4,staus\n5,x\n", "line 3 .* 'staus'.* Did you mean 'stays'.* line 4"),
        ("row,churn\n3,stays\n3,leaves\n", "row 3 has two different labels"),
        ("row,churn\n2000,stays\n", "from 0 to 1999"),
        ("row,churn\n-1,stays\n", "'-1' in the column 'row'"),
        ("row,churn\n,stays\n", "'' in the column 'row'"),
        ("row,age,churn\n3,40,\n", "no row has a label"),
        ("age,churn\n3,stays\n", "needs one column 'row'"),
        ("row,age\n3,40\n", "needs one column 'churn'"),
    ],
)
def test_invalid_file_gets_one_line_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message) as error:
        read_text(tmp_path, text)
    assert "\n" not in str(error.value)


def test_formulas_are_escaped_once(tmp_path):
    path = tmp_path / "labels.csv"
    write_label_rows(path, [{"row": 1, "=name": "=1+1", "churn": ""}])
    write_label_rows(path, read_label_rows(path, OPTIONS))
    assert path.read_text() == "row,'=name,churn\n1,'=1+1,\n"
