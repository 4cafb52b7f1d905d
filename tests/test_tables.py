"""Dialects of delimited text, and files of predictions."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dasweep.data.predictions import build_prediction_table, write_predictions
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers import read_chunks
from dasweep.data.split import LabeledSplit
from dasweep.errors import BadInput, Failure
from tests.table_files import format_rows, make_survey, read_matrix

ROWS = [["size", "town", "label"], ["1.5", "Zürich", "yes"], ["-1200.25", "Bern, BE", "no"]]
ROWS += [["", "Bern, BE", "yes"], ["3", "Zürich", "no"]]
CLEAN = format_rows(ROWS)
# The size, with the median where it is missing; its missing indicator; Bern; Zürich
FEATURES = [[1.5, 0, 0, 1], [-1200.25, 0, 1, 0], [1.5, 1, 1, 0], [3, 0, 0, 1]]
SALES = "shop,amount,rate,label\n" + "".join(
    f"{'ns'[i % 2]},{100 + i}.5,0.{i % 7},{i % 3}\n" for i in range(30)
)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (format_rows(ROWS, "\t"), {}),
        (CLEAN.replace("-1200.25", "1200.25-").replace(" BE", "\xa0BE", 1), {}),
        (CLEAN.replace("1.5", "１．５").replace("ü", "u\u0308", 1), {}),
        (format_rows(ROWS, "\t", quoting=csv.QUOTE_ALL), {}),
        (format_rows(ROWS, "|", lineterminator="\r"), {}),
        (
            "\ufeff" + format_rows(ROWS, ";").replace("1.5", "1,5").replace("1200.25", "1.200,25"),
            {},
        ),
        ("Survey 2026;;\r\n;;\r\n" + format_rows(ROWS, ";") + ";;\r\n\r\n", {}),
        ("Survey\n\n" + CLEAN.replace("\n", "\n\n"), {}),
        (CLEAN.replace("-1200.25", '"($1,200.25)"').replace("\n,", "\nN/A,"), {}),
        (format_rows([row[::-1] for row in ROWS]), {}),
        (format_rows([[" Size", "TOWN ", "Label"], *ROWS[1:4], ["3", "ZÜRICH ", "No"]]), {}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace("ü", "u"), {"encoding": "cp1252"}),
        (format_rows(ROWS, "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (format_rows(ROWS[1:]), {"header": ("size", "town", "label")}),
        (CLEAN, {"header": ("town", "size", "label")}),
        (CLEAN.replace("\n,", "\n-999,"), {"missing": ("-999",)}),
    ],
)
def test_saved_variant_gives_the_clean_features(workspace, content, options):
    data = workspace.preprocess(workspace.write_split(content, **options))
    assert read_matrix(data.source).tolist() == FEATURES
    assert data.source.labels.classes == ["no", "yes"]
    assert data.source.labels.codes.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "a.csv: not UTF-8 text.*encoding"),
        (CLEAN * 9 + "1,Bern, BE,no\n", "line 46 has 4 cell"),
        (CLEAN + '1,"Bern,no\n2,"Biel",no\n', "line 6.*quotes"),
        (CLEAN.replace("label", "mood"), "has no labels.*'mood'"),
        ("size,size,label\n1,2,a\n2,3,b\n", "more than one column 'size'"),
        ("k,label\n1,a\n1,b\n", "no column to learn from.*constant"),
        ("size,label\n", "has no rows"),
        ("", "has no rows"),
        ("size,label\n" + "".join(f"1,{i}\n" for i in range(1001)), "2 to 1,000 classes"),
        (format_rows([range(20_001)] * 2), "the limit is 20,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_table_is_refused_with_its_cause(workspace, content, message):
    with pytest.raises(BadInput, match=message):
        workspace.preprocess(workspace.write_split(content))


@pytest.mark.parametrize("is_quoted", [False, True])
def test_quotes_in_a_tsv_neither_join_nor_lose_rows(workspace, is_quoted):
    texts = ['"Great', 'a 12" pan', 'said "no"', 'really"', *["two\nlines"] * is_quoted]
    rows = [["label", "text"], *(["1", text] for text in texts)]
    content = format_rows(rows, "\t") if is_quoted else "\n".join(map("\t".join, rows))
    table = workspace.write_split(content, "a.tsv").first_chunk.content
    assert table.read_text("text").to_pylist() == texts


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("has_header_row", [False, True])
@pytest.mark.parametrize(
    "texts", [["good, cheap, quick", "bad; slow", "fine", "so, so"], ["bad, sorry", "good, thanks"]]
)
def test_single_text_column_keeps_its_commas(workspace, name, has_header_row, texts):
    content = "\n".join(["text"] * has_header_row + texts)
    split = workspace.write_split(content, name, header=None if has_header_row else ("text",))
    assert split.first_chunk.content.read_text("text").to_pylist() == texts


def test_quoted_single_text_column_keeps_its_line_breaks(workspace):
    texts = ["good, cheap", "two\nlines", "fine"]
    split = workspace.write_split(format_rows([[text] for text in ["text", *texts]]))
    assert split.first_chunk.content.read_text("text").to_pylist() == texts


def test_header_option_also_fits_a_file_without_labels(workspace):
    split = workspace.write_split("good, very good\nbad\n", "new.txt", header=("label", "text"))
    assert split.first_chunk.content.read_text("text").to_pylist() == ["good, very good", "bad"]


@pytest.mark.parametrize(
    "content", ["size,tags,label\n" + "31,red;big,a\n" * 9, "size,text\n31,good; would buy again\n"]
)
def test_delimiter_is_not_taken_from_cell_contents(workspace, content):
    assert workspace.write_split(content).first_chunk.content.read_text("size")[-1].as_py() == "31"


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (SALES + "Total,3450,8.5,30\n", "1 total row(s)"),
        (SALES + ",3450,8.5,Grand total\n", "1 total row(s)"),
        (SALES + ",115,0.3,Average\n", "1 total row(s)"),
        (SALES.replace("n,110", "shop,amount,rate,label\nn,110"), "1 header row(s)"),
        (SALES.replace("label\n", "label\n,EUR,per day,(class)\n"), "1 units row(s)"),
        (
            SALES + "n,7,0.1,\ns,8,0.2,#N/A\nn,9,0.3,NULL\nn,9,0.3,nan\nn,9,0.3,?\n",
            "5 row(s) without",
        ),
    ],
)
def test_non_data_rows_are_left_out_of_a_source_and_counted(workspace, content, note):
    expected = workspace.preprocess(workspace.write_split(SALES, "clean.csv")).source
    data = workspace.preprocess(workspace.write_split(content))
    np.testing.assert_array_equal(read_matrix(data.source), read_matrix(expected))
    assert list(map(str, data.source.labels.classes)) == ["0", "1", "2"]
    assert data.describe()[0].startswith("source: 30 rows") and note in data.describe()[0]


def test_target_keeps_the_index_of_every_row(workspace):
    content = SALES.replace("n,110", "shop,amount,rate,label\nn,110") + "Total,3450,8.5,\n"
    source = workspace.write_split(SALES)
    data = workspace.preprocess(source, workspace.write_split(content, "b.csv"))
    rows = read_matrix(data.target.train)
    np.testing.assert_array_equal(np.delete(rows, [10, 31], 0), read_matrix(data.source))
    assert data.target.train.labels.codes[[10, 31]].tolist() == [-1, -1]


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "mac-roman", "gbk", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.zip"])
def test_utf8_file_is_refused_under_another_encoding(tmp_path, name, encoding):
    frame = pd.DataFrame({"town": ["Bern"] * 5000 + ["Zürich"], "label": "a"})
    frame.to_csv(tmp_path / name, index=False)
    with pytest.raises(BadInput, match=f"is UTF-8 text, but the encoding setting is {encoding}"):
        next(read_chunks(tmp_path / name, ReadOptions(encoding=encoding)))


def test_total_row_is_not_counted_as_unlabeled_too(workspace):
    data = workspace.preprocess(workspace.write_split(SALES + "n,1.5,0.1,\nTotal,3450,9,\n"))
    assert data.describe()[0] == (
        "source: 30 rows; 1 total row(s) not read as data; 1 row(s) without a label left out"
    )


def test_frequent_class_named_total_stays(workspace):
    content = "x,label\n" + "".join(f"{i % 5},{['partial', 'total'][i % 2]}\n" for i in range(20))
    assert workspace.preprocess(workspace.write_split(content)).source.metadata.row_count == 20


def test_labels_may_start_after_the_first_chunk(workspace):
    content = "x,label\n" + "1,\n" * 5000 + "2,a\n3,b\n" + "1,\n" * 9000
    data = workspace.preprocess(workspace.write_split(content))
    assert data.describe()[0] == "source: 2 rows; 14,000 row(s) without a label left out"


def test_pooled_parquet_and_csv_give_the_features_of_one_file(workspace, tmp_path):
    make_survey()[:150].to_parquet(tmp_path / "a.parquet")
    parts = workspace.open_split("a.parquet"), workspace.write_split(make_survey().iloc[150:, ::-1])
    actual = workspace.preprocess(LabeledSplit.concatenate(parts)).source
    expected = workspace.preprocess(workspace.write_split(make_survey(), "b.csv")).source
    np.testing.assert_array_equal(read_matrix(actual), read_matrix(expected))
    assert actual.labels.digest == expected.labels.digest


def test_file_that_changes_between_passes_is_refused(workspace, tmp_path):
    split = workspace.write_split("x,label\n" + "1,a\n2,b\n" * 7000)
    assert sum(len(chunk.labels) for chunk in split.iterate_chunks()) == 14_000
    (tmp_path / "a.csv").write_text("x,label\n" + "2,b\n1,a\n" * 7000)
    with pytest.raises(Failure, match="a.csv changed during the launch"):
        split.iterate_chunks()


def test_predictions_escape_formulas_and_overwrite_no_input_column(tmp_path):
    inputs = pa.table({"=x": ["@SUM(A1)", "-1.5"], "predicted": ["-2+3", "a\nb"]})
    predictions = build_prediction_table(np.float32([[0.1, 0.9], [1, 0]]), ["+1", "=1"])
    write_predictions(tmp_path / "p.csv", [(inputs, predictions)])
    with (tmp_path / "p.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            [
                "'=x",
                "input_predicted",
                "predicted",
                "confidence",
                "probability_+1",
                "probability_=1",
            ],
            ["'@SUM(A1)", "'-2+3", "'=1", "0.9", "0.1", "0.9"],
            ["-1.5", "a\nb", "+1", "1", "1", "0"],
        ]


def test_confidence_is_the_probability_of_the_decided_class():
    table = build_prediction_table(np.float32([[0.75, 0.25]]), ["no", "yes"], np.array([1]))
    assert table.to_pylist() == [
        {"predicted": "yes", "confidence": 0.25, "probability_no": 0.75, "probability_yes": 0.25}
    ]


def test_probability_columns_are_omitted_above_100_classes():
    assert build_prediction_table(np.eye(101), list(range(101))).num_columns == 2


def test_parquet_predictions_accept_a_column_that_starts_empty(tmp_path):
    predictions = build_prediction_table(np.float32([[1, 0]]), ["a", "b"])
    parts = [(pa.table({"note": cells}), predictions) for cells in ([None], ["late"])]
    write_predictions(tmp_path / "p.parquet", parts)
    assert pd.read_parquet(tmp_path / "p.parquet").note[1] == "late"
