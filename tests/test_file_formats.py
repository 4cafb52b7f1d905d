"""Every file format gives the features of the same CSV table, or one line that names the file."""

import numpy as np
import openpyxl
import pytest

from dasweep.errors import BadInput
from tests.table_files import make_survey, read_matrix

FRAME = make_survey(40).assign(rate=[1.25, 2.375, np.nan, 950] * 10, member=[True, False] * 20)


def write_parts(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for index in (0, 1):
        frame[20 * index : 20 * index + 20].to_parquet(path / f"part-{index}.parquet")


WRITERS = {
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "parts": write_parts,
    **{
        f"a.csv.{suffix}": lambda frame, path: frame.to_csv(path, index=False)
        for suffix in ("gz", "bz2", "xz", "zip")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_the_features_of_csv(workspace, tmp_path, name):
    WRITERS[name](FRAME, tmp_path / name)
    expected = workspace.preprocess(workspace.write_split(FRAME))
    actual = workspace.preprocess(workspace.open_split(name))
    np.testing.assert_array_equal(read_matrix(actual.source), read_matrix(expected.source))
    assert actual.source.labels.digest == expected.source.labels.digest


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"parts"}))
def test_truncated_file_is_named_in_one_line(workspace, tmp_path, name):
    WRITERS[name](FRAME, tmp_path / name)
    content = (tmp_path / name).read_bytes()
    with pytest.raises(BadInput, match=f"^[^\n]*{name}: [^\n]*$"):
        workspace.preprocess(workspace.write_split(content[: len(content) // 2], name))


def test_partitioned_parquet_directory_restores_its_partition_column(workspace, tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["label"])
    labels = workspace.preprocess(workspace.open_split("parts")).source.labels
    assert labels.classes == [0, 1] and labels.codes.tolist() == sorted(FRAME.label)


def test_workbook_numbers_stay_exact_among_words_and_other_sheets_are_reported(workspace, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["x", "label"], [950, "a"], [1.234, "b"], ["n/a", "a"]]:
        workbook.active.append(row)
    workbook.create_sheet("notes", 0).append(["read me"])
    workbook.save(tmp_path / "a.xlsx")
    data = workspace.preprocess(workspace.open_split("a.xlsx"))
    assert read_matrix(data.source)[:2, 0].tolist() == pytest.approx([950, 1.234])
    assert "1 worksheet(s) other than 'Sheet' not read" in data.describe()[0]


def test_json_lines_may_omit_keys_and_mix_types(workspace):
    content = '{"x": 1, "label": "a"}\n{"label": "b"}\n\n{"x": "3.5", "label": "a"}\n'
    data = workspace.preprocess(workspace.write_split(content, "a.jsonl"))
    assert read_matrix(data.source).tolist() == [[1, 0], [2.25, 1], [3.5, 0]]


def test_npy_target_fits_an_npz_source(workspace, tmp_path):
    np.savez(tmp_path / "a.npz", X=np.eye(2), y=[0, 1])
    np.save(tmp_path / "b.npy", [[1, 2], [3, 4]])
    data = workspace.preprocess(workspace.open_split("a.npz"), workspace.open_split("b.npy"))
    assert read_matrix(data.target.train).tolist() == [[1, 2], [3, 4]]


def test_npy_source_has_its_labels_in_a_second_file(workspace, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    with pytest.raises(BadInput, match="Save them as a.label.npy"):
        workspace.preprocess(workspace.open_split("a.npy"))
    np.save(tmp_path / "a.label.npy", ["y", "x", "y"])
    labels = workspace.preprocess(workspace.open_split("a.npy")).source.labels
    assert (labels.classes, labels.codes.tolist()) == (["x", "y"], [1, 0, 1])


def test_npy_labels_run_no_pickle(workspace, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    np.save(tmp_path / "a.label.npy", np.array(["x", "y"], object))
    with pytest.raises(BadInput, match="a.npy.*pickled"):
        workspace.preprocess(workspace.open_split("a.npy"))


@pytest.mark.parametrize(("first_index", "feature_count"), [(0, 6), (1, 5)])
def test_svmlight_features_are_counted_from_the_first_index(
    workspace, tmp_path, first_index, feature_count
):
    (tmp_path / "a.svm").write_text(f"0 {first_index}:1\n1 5:1\n")
    data = workspace.preprocess(workspace.open_split("a.svm"))
    assert data.describe()[-1] == f"vectors: {feature_count} features"


def test_structured_npy_is_a_table(workspace, tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1.5, "a"), (2.5, "b")], [("x", "f8"), ("label", "U1")]))
    source = workspace.preprocess(workspace.open_split("a.npy")).source
    assert read_matrix(source).tolist() == [[1.5], [2.5]] and source.labels.classes == ["a", "b"]


def test_npy_file_runs_no_pickle(workspace, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(BadInput, match="a.npy.*objects"):
        workspace.preprocess(workspace.open_split("a.npy"))
