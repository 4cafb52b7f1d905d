"""Chooses the next rows to label, and adds them to the label file."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dasweep.data.cache import get_sample_indices
from dasweep.data.number_cells import parse_number
from dasweep.data.prepared import PreparedTask
from dasweep.data.split import LabeledSplit
from dasweep.data.table import normalize_column_name
from dasweep.identifiers import TaskId, TrialId
from dasweep.refinement.embedding import TargetEmbedding
from dasweep.refinement.label_file import (
    ROW_COLUMN,
    FileRow,
    parse_row_index,
    rename_reserved_columns,
)
from dasweep.refinement.sampling import SamplingDesign, draw_design
from dasweep.storage.parquet import read_table
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory

SAVED_PRECISION = 1e-6  # relative; Excel's General format saves about ten characters


def build_design(
    run: RunDirectory, task: TaskId, prepared: PreparedTask, seed: int
) -> SamplingDesign:
    """Return a design, drawn with `seed`, for the `prepared` target of `task` in `run`.

    Its candidates are the complete trials whose weights were kept.
    """
    leaderboard = read_table(run.get_leaderboard_path(task), ["trial", "status"]).to_pylist()
    trials = [TrialId.parse(task, r["trial"]) for r in leaderboard if r["status"] == "complete"]
    trials = [trial for trial in trials if run.get_weights_path(trial).exists()] or trials
    total = np.asarray(sum(TrialRecord.load(run, trial).probabilities for trial in trials))
    rows, _ = prepared.read_rows(prepared.target.sample_path)
    embeddings = TargetEmbedding.fit(rows).transform(rows)
    return draw_design(get_sample_indices(prepared.target), total / len(trials), embeddings, seed)


def extend_design(
    design: SamplingDesign, row_count: int, known_rows: Collection[int]
) -> tuple[SamplingDesign, list[int]]:
    """Return the first `row_count` rows of `design` that are not in `known_rows`.

    Before them, return `design` with a suggested prefix that includes them.
    """
    design_indices = np.flatnonzero(~np.isin(design.rows, list(known_rows)))[:row_count]
    suggested_count = int(np.max(design_indices + 1, initial=design.suggested_count))
    return replace(design, suggested_count=suggested_count), design.rows[design_indices].tolist()


def build_file_rows(
    target: LabeledSplit, indices: Sequence[int], label_name: str, hidden_names: Collection[str]
) -> list[FileRow]:
    """Return the rows of `target` at `indices`, as they were read, for a label file.

    Each gains `row` and an empty `label_name`, and loses the columns in `hidden_names`.
    """
    cells_by_row = dict(_iterate_cells(target, np.array(indices, int), label_name, hidden_names))
    return [{ROW_COLUMN: index, **cells_by_row[index], label_name: ""} for index in indices]


def restore_number_formats(
    file_rows: Sequence[FileRow], target: LabeledSplit, label_name: str
) -> None:
    """Spell the input columns' numbers in `file_rows` as `target` does, and as new rows will.

    A spreadsheet saves them with its locale's decimal separator. A cell whose value the user has
    changed stays, and so does the column `label_name`.
    """
    indices = [parse_row_index(row[ROW_COLUMN]) for row in file_rows]
    known_indices = np.array([index for index in indices if index is not None], int)
    original_rows = dict(_iterate_cells(target, known_indices, label_name, [label_name]))
    for index, row in zip(indices, file_rows, strict=True):
        for name, original in (original_rows.get(index, {}) if index is not None else {}).items():
            if name in row and _is_same_number(str(row[name]), str(original)):
                row[name] = original


def _is_same_number(text: str, other_text: str) -> bool:
    """Under either decimal separator, and up to the digits that a spreadsheet saves."""
    (*values, unit), (*other_values, other_unit) = map(parse_number, (text, other_text))
    pairs = itertools.product(values, other_values)
    is_close = any(math.isclose(*pair, rel_tol=SAVED_PRECISION) for pair in pairs)
    return is_close and unit == other_unit


def _iterate_cells(
    target: LabeledSplit, indices: np.ndarray, label_name: str, hidden_names: Collection[str]
) -> Iterator[tuple[int, FileRow]]:
    hidden_keys, start = set(map(normalize_column_name, hidden_names)), 0
    for chunk in target.iterate_chunks():
        stop = start + len(chunk.labels)
        chunk_indices = indices[(start <= indices) & (indices < stop)]
        rows: list[FileRow] = [{} for _ in chunk_indices]
        if chunk.passthrough_columns is not None and chunk.passthrough_columns.num_columns and rows:
            keys = map(normalize_column_name, chunk.passthrough_columns.column_names)
            table = chunk.passthrough_columns.take(chunk_indices - start)
            table = table.select([i for i, key in enumerate(keys) if key not in hidden_keys])
            names = rename_reserved_columns(table.column_names, label_name)
            rows = table.rename_columns(names).to_pylist() if names else rows
        yield from zip(chunk_indices.tolist(), rows, strict=True)
        start = stop
