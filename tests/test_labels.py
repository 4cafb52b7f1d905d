"""Which labels are one class, which are missing, and that a label never becomes a feature."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dasweep.data.labels import EncodedLabels, cast_integer_labels, match_classes
from dasweep.data.saved_inputs import save_source
from dasweep.errors import BadInput
from tests.table_files import make_survey


@pytest.mark.parametrize(
    ("cells", "classes", "codes"),
    [
        (["-1", "+1", "+1"], ["-1", "+1"], [0, 1, 1]),
        (["10", "2", "-1"], [-1, 2, 10], [2, 1, 0]),
        (["10", "2", "1", "2.0", "2"], ["1", "2", "10"], [2, 1, 0, 1, 1]),
        (["True", "False", "TRUE", "True"], ["False", "True"], [1, 0, 1, 1]),
        ([True, False], [False, True], [1, 0]),
        (["a", "A", " ", "007", "7"], ["007", "7", "A", "a"], [3, 2, -1, 0, 1]),
        ([1.5, 2.0, None], ["1.5", "2"], [0, 1, -1]),
        (["rich", "rich.", "ｒｉｃｈ", "poor"], ["poor", "rich"], [1, 1, 1, 0]),
        (["True", "False", "1", "0"], ["False", "True"], [1, 0, 1, 0]),
        (["1.5", "1,50", "x"], ["1.5", "x"], [0, 0, 1]),
        (["é b", "e\u0301\xa0 b\u200b", "x"], ["x", "é b"], [1, 1, 0]),
    ],
)
def test_labels_keep_their_spelling(cells, classes, codes):
    labels = EncodedLabels.from_columns([cast_integer_labels(pa.array(cells))])
    assert (labels.classes, labels.codes.tolist()) == (classes, codes)


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["CO", "Co", "Ni"], ["CO", "Co", "Ni"]),
        (["250", "250.0", "250.00", "250.01"], ["250", "250.0", "250.00", "250.01"]),
        (["Spam", "Ham", "spam", "ham"], ["Ham", "Spam"]),
    ],
)
def test_frequent_spellings_are_distinct_unless_every_class_has_several(spellings, classes):
    assert EncodedLabels.from_columns([pa.array(spellings * 10)]).classes == classes


def test_spellings_that_the_source_separates_stay_separate_in_the_target():
    labels = EncodedLabels.from_columns([pa.array(["CO", "CO", "Co"])], ["CO", "Co", "Ni"])
    assert labels.classes == ["CO", "Co"]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["Co", "co", "NI", "Fe"], ["CO", "Co", "Ni"], [1, -1, 2, -1]),
        ([1, 0], [False, True], [1, 0]),
        (["2.0", "+1"], [1, 2], [1, 0]),
        ([1, 2], ["no", "yes"], [-1, -1]),
    ],
)
def test_match_classes_matches_only_unambiguous_spellings(labels, classes, expected):
    assert match_classes(labels, classes) == expected


@pytest.mark.parametrize(
    ("missing", "classes"), [(None, ["EU", "NA", "None"]), (("NA",), ["EU", "None"])]
)
def test_na_is_a_class_unless_declared_missing(workspace, missing, classes):
    split = workspace.write_split("x,label\n1,EU\n2,NA\n3,None\n4,#N/A\n", missing=missing)
    assert workspace.preprocess(split).source.labels.classes == classes


def test_list_valued_labels_are_refused(workspace, tmp_path):
    pd.DataFrame({"x": [1, 2], "label": [["a"], ["a", "b"]]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(BadInput, match="row 2, column 'label': a row needs one label"):
        workspace.preprocess(workspace.open_split("a.parquet"))


@pytest.mark.parametrize("labels", [np.array([[0], [1], [1]]), pd.DataFrame({"y": [0, 1, 1]})])
def test_column_vector_of_labels_is_accepted(workspace, tmp_path, labels):
    (path,), _, _ = save_source(np.eye(3), labels, tmp_path)
    assert workspace.open_split(path.name).labels.codes.tolist() == [0, 1, 1]


def test_array_rows_without_a_label_are_left_out(workspace, tmp_path):
    (path,), _, _ = save_source(np.eye(3), ["a", None, "b"], tmp_path)
    source = workspace.preprocess(workspace.open_split(path.name)).source
    assert next(source.iterate_contents()).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "get_labels",
    [
        lambda frame: frame.mood,
        lambda frame: frame.mood.to_numpy(),
        lambda frame: frame.mood.tolist(),
        lambda frame: frame[["mood"]],
        lambda frame: (frame.mood == "calm").to_numpy(),
        lambda frame: pd.factorize(frame.mood)[0],
    ],
)
def test_column_that_the_labels_came_from_is_not_a_feature(workspace, tmp_path, get_labels):
    frame = make_survey()[["income", "plan"]].assign(mood=["calm", "angry"] * 100)
    (path,), label_name, _ = save_source(frame, get_labels(frame), tmp_path)
    data = workspace.preprocess(workspace.open_split(path.name, label=label_name))
    assert [block.column for block in data.preprocessor.feature_blocks] == ["income", "plan"]


def test_array_column_that_equals_the_labels_is_refused(tmp_path):
    rows = np.column_stack([np.arange(40), np.arange(40) % 2])
    with pytest.raises(BadInput, match="column 1 of the source equals the labels"):
        save_source(rows, rows[:, 1], tmp_path)
