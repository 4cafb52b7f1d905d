"""Reading, checking and preparing domains."""

import itertools

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from dasweep.data import cache
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.arrays import iterate_array_chunks
from dasweep.data.split import DomainSplits, LabeledSplit
from dasweep.data.streaming import open_local_shards
from dasweep.errors import BadInput

CLEAN = "1 0:1 2:2.5\n-1 1:3\n1 2:1\n"


@pytest.fixture
def write_split(tmp_path):
    def write_split(content, name="a.svmlight"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return LabeledSplit.from_file(tmp_path / name)

    return write_split


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# a title\n\n" + CLEAN.replace(" ", "\t").replace("\n", "\n\n"),
        "+1.0 0:1 2:25e-1 # why\n-1 1:3\n+1 2:1",
    ],
)
def test_saved_svmlight_variant_gives_the_clean_rows(write_split, text):
    loaded = write_split(text)
    rows = sparse.vstack(list(loaded.iterate_contents())).toarray()
    assert rows.tolist() == [[1, 0, 2.5], [0, 3, 0], [0, 0, 1]]
    assert loaded.labels.classes == [-1, 1] and loaded.labels.codes.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN + "1 2:x\n", "a.svm", "a.svm: line 4"),
        (CLEAN + "1 2:nan\n", "a.svm", "row 4 has a missing"),
        (CLEAN + "2:1\n", "a.svm", "row 4 has no label"),
        ("1 0:1\n1 1:1\n", "a.svm", "this has 1"),
        (CLEAN + "1 99999999:1\n", "a.svm", "the limit is"),
        (CLEAN.encode("utf-16"), "a.svm", "not UTF-8"),
        ("0:1\n\n1:1\n", "a.svm", "line 2 is blank"),
        ("", "a.svm", "has no rows"),
        ("text", "a.npz", "numpy.savez"),
        ("text", "a.parquet", "a.parquet"),
        ("a,b", "a.doc", "must end in"),
    ],
)
def test_invalid_file_is_refused_with_its_cause(write_split, content, name, message):
    with pytest.raises(BadInput, match=message):
        cache.validate_task(
            write_split(content, name), DomainSplits(write_split(CLEAN, "b.svm")), (3,), 1
        )


def test_trailing_blank_lines_make_no_empty_chunk(write_split):
    chunks = write_split("1:1\n" * 4096 + "\n\n").iterate_contents()
    assert [rows.shape[0] for rows in chunks] == [4096]


def test_npz_file_runs_no_pickle(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.ones((2, 2)), y=np.array([{}, {}]))
    with pytest.raises(BadInput, match="astype"):
        list(LabeledSplit.from_file(tmp_path / "a.npz").iterate_contents())


def test_arrays_and_parquet_keep_their_labels(tmp_path):
    rows, labels = np.arange(6.0).reshape(3, 2), ["no", "=1+1", "no"]
    np.savez(tmp_path / "a.npz", X=rows, mood=labels)
    pd.DataFrame({"features": list(rows), "mood": labels}).to_parquet(tmp_path / "a.parquet")
    for name in ("a.npz", "a.parquet"):
        loaded = LabeledSplit.from_file(tmp_path / name, ReadOptions("mood"))
        assert next(loaded.iterate_contents()).tolist() == rows.tolist()
        assert loaded.labels.classes == ["=1+1", "no"] and loaded.labels.codes.tolist() == [1, 0, 1]


def test_svmlight_files_of_different_widths_share_one(write_split, tmp_path):
    task = cache.prepare_task(
        write_split(CLEAN), write_split("5:1\n1:2\n", "b.svm"), (6,), tmp_path, 1, 0.1
    )
    assert task.read_rows(task.source.sample_path)[0].shape == (3, 6)
    assert task.read_rows(task.target.sample_path)[0].tolist() == [
        [0, 0, 0, 0, 0, 1],
        [0, 2, 0, 0, 0, 0],
    ]


def test_sorted_rows_are_partitioned_evenly_and_the_target_has_no_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PART_BYTES", 10_000)
    labels = np.repeat([0, 1], [8000, 2001])
    np.savez(tmp_path / "a.npz", X=np.arange(10_001)[:, None], y=labels)
    shared_split = LabeledSplit.from_file(tmp_path / "a.npz")
    task = cache.prepare_task(shared_split, shared_split, (1,), tmp_path, 3, 0.1)
    held_out, held_out_labels = task.read_rows(task.source.held_out_path)
    assert np.bincount(held_out_labels).tolist() == [800, 200]
    shards = [
        [task.read_rows(part) for part in task.source.get_shard_paths(rank)] for rank in range(3)
    ]
    assert sorted(sum(len(rows) for rows, _ in shard) for shard in shards) == [3000, 3000, 3001]
    parts = [part for shard in shards for part in shard]
    for rows, part_labels in parts:
        assert (labels[rows[:, 0].astype(int)] == part_labels).all()
        assert 0.15 < part_labels.mean() < 0.25
    all_rows = np.concatenate([held_out, *(rows for rows, _ in parts)])
    assert sorted(all_rows[:, 0]) == list(range(10_001))
    columns = {tuple(pq.read_schema(path).names) for path in task.target.directory.iterdir()}
    assert columns == {("values",)}


def test_streamed_shard_yields_each_row_once_per_epoch_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PART_BYTES", 100)
    rows, labels = np.arange(120, dtype=np.float32)[:, None], np.arange(120) % 2
    split = LabeledSplit("rows", lambda: iterate_array_chunks(rows, labels))
    shard = open_local_shards(cache.prepare_task(split, split, (1,), tmp_path, 1, 0), 0)["source"]

    def sample_batches(start_step):
        batches = itertools.islice(
            shard.iterate_batches(8, 3, start_step, np.ravel), 40 - start_step
        )
        return np.array([batch.rows for batch in batches])

    assert len(shard.parts) == 5 and sorted(sample_batches(0)[:15].ravel()) == list(range(120))
    np.testing.assert_array_equal(sample_batches(22), sample_batches(0)[22:])


def test_one_based_svmlight_may_reach_the_feature_limit(write_split):
    assert write_split("0 1:1 1000000:1\n").metadata.row_count == 1
    with pytest.raises(BadInput, match="has 1,000,001 features"):
        list(write_split("0 0:1 1000000:1\n").labels)


def test_pooled_splits_keep_their_groups_apart():
    def read_rows():
        return iterate_array_chunks(np.eye(3), np.arange(3))

    grouped = LabeledSplit("grouped", read_rows, np.array([0, 0, 1]))
    pooled = LabeledSplit.concatenate([grouped, LabeledSplit("ungrouped", read_rows), grouped])
    assert pooled.groups.tolist() == [0, 0, 1, 2, 3, 4, 5, 5, 6]
