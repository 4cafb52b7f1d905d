"""Files of predictions: the input's rows in their order, with the predictions beside them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dasweep.data.table import normalize_column_name
from dasweep.errors import BadInput
from dasweep.storage.io import escape_spreadsheet_formula, open_atomic_path

MAX_PROBABILITY_COLUMNS = 100  # with more classes, these columns are omitted
DELIMITERS = {".csv": ",", ".tsv": "\t"}


def build_prediction_table(
    probabilities: np.ndarray, classes: Sequence[Any], class_indices: np.ndarray | None = None
) -> pa.Table:
    """Return `predicted`, `confidence` and `probability_<class>`, for each of `classes`.

    `probabilities` is `[row, class]`. `class_indices` holds each row's decision, by default its
    most probable class.
    """
    if class_indices is None:
        class_indices = probabilities.argmax(-1)
    columns = {
        "predicted": pa.array(classes).take(class_indices),
        "confidence": probabilities[np.arange(len(probabilities)), class_indices],
    }
    if len(classes) <= MAX_PROBABILITY_COLUMNS:
        names = [f"probability_{name}" for name in classes]
        columns.update(zip(names, probabilities.T, strict=True))
    return pa.table(columns)


def write_predictions(path: Path, parts: Iterable[tuple[pa.Table | None, pa.Table]]) -> int:
    """Write `parts` to `path`, a .csv, .tsv or .parquet file, and return the row count.

    A part is the input columns to repeat (or None for row indices) and their prediction table.
    """
    suffix = path.suffix.lower()
    if suffix not in (*DELIMITERS, ".parquet"):
        raise BadInput(f"{path}: a file of predictions must end in .csv, .tsv or .parquet")
    tables = _join_columns(parts)
    if (first_table := next(tables, None)) is None:
        raise BadInput("there are no rows to predict")
    tables = itertools.chain([first_table], tables)
    with open_atomic_path(path) as partial_path:
        if suffix == ".parquet":
            return _write_parquet(partial_path, tables, first_table.schema)
        return _write_delimited(partial_path, tables, first_table.column_names, DELIMITERS[suffix])


def _write_parquet(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> int:
    # A column that is empty in the first chunk may hold anything later.
    fields = [f.with_type(pa.large_string()) if f.type == pa.null() else f for f in schema]
    row_count = 0
    with pq.ParquetWriter(path, pa.schema(fields)) as writer:
        for table in tables:
            writer.write_table(table.cast(writer.schema))
            row_count += len(table)
    return row_count


def _write_delimited(
    path: Path, tables: Iterable[pa.Table], names: Sequence[str], delimiter: str
) -> int:
    row_count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(escape_spreadsheet_formula, names))
        for table in tables:
            writer.writerows(zip(*map(_format_cells, table.columns), strict=True))
            row_count += len(table)
    return row_count


def _join_columns(parts: Iterable[tuple[pa.Table | None, pa.Table]]) -> Iterator[pa.Table]:
    start_index, names = 0, list[str]()
    for inputs, predictions in parts:
        row_indices = start_index + np.arange(len(predictions))
        start_index += len(predictions)
        if inputs is None or not inputs.num_columns:
            inputs = pa.table({"row": row_indices})
        names = names or inputs.column_names
        columns = inputs.columns
        if inputs.column_names != names:  # a pooled file with other columns than the first
            by_key = dict(
                zip(map(normalize_column_name, inputs.column_names), columns, strict=True)
            )
            empty_column = pa.nulls(len(predictions))
            columns = [by_key.get(normalize_column_name(name), empty_column) for name in names]
        added_names = {name.lower() for name in predictions.column_names}
        input_names = [f"input_{n}" if n.lower() in added_names else n for n in names]
        yield pa.table(
            columns + predictions.columns, names=[*input_names, *predictions.column_names]
        )


def _format_cells(column: pa.ChunkedArray) -> Iterable[Any]:
    if column.type == pa.float32():  # in the fewest digits that round-trip
        return column.cast(pa.string()).to_pylist()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.to_pylist()
    return map(escape_spreadsheet_formula, column.to_pylist())
