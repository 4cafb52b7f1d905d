"""What every table reader shares: from cells to a chunk, with the label column taken out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dasweep.data.labels import clean_labels
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.non_data_rows import clear_non_data_rows
from dasweep.data.table import MAX_COLUMNS, Table, TableOrigin, cast_to_text, normalize_column_name
from dasweep.data.types import CHUNK_ROWS, Chunk, ChunkData

VECTOR_COLUMN = "features"  # a column of lists with this name makes each row a vector


def iterate_table_chunks(
    tables: Iterable[pa.Table], origin: TableOrigin, options: ReadOptions
) -> Iterator[Chunk]:
    """Yield the consecutive `tables` of `origin` in chunks, with the rows numbered from 1.

    `options` gives the label column and the missing values.
    """
    next_row_number = 1
    for table in tables:
        for start in range(0, len(table), CHUNK_ROWS):
            cells = table.slice(start, CHUNK_ROWS) if len(table) > CHUNK_ROWS else table
            row_numbers = next_row_number + np.arange(len(cells))
            yield build_table_chunk(Table(cells, origin, row_numbers), options, row_numbers[0] == 1)
            next_row_number += len(cells)


def build_table_chunk(table: Table, options: ReadOptions, is_first: bool) -> Chunk:
    """Split `table` into features and the labels in `options.label`.

    `is_first` says whether its first row is the first of the file.
    """
    validate_column_count(len(table.names))
    label_key = normalize_column_name(options.label)
    labels = pa.nulls(len(table.cells))
    if table.has_column(options.label):
        labels = clean_labels(_read_label_column(table, options.label), options.missing)
    cells = table.cells
    for index in reversed(range(len(table.names))):
        if normalize_column_name(table.names[index]) == label_key:
            cells = cells.remove_column(index)
    content: ChunkData
    if VECTOR_COLUMN in table.names and _is_list(table.get_column(VECTOR_COLUMN).type):
        content = _read_vectors(table.get_column(VECTOR_COLUMN))
        return Chunk(content, labels, table.cells.drop_columns(VECTOR_COLUMN))
    if options.missing:
        columns = [_clear_values(column, options.missing) for column in cells.columns]
        cells = pa.table(columns, names=cells.column_names)
    features = Table(cells, table.origin, table.row_numbers)
    content, labels, notes = clear_non_data_rows(features, labels, options.label, is_first)
    return Chunk(content, labels, table.cells, notes, notes.total())


def validate_column_count(column_count: int) -> None:
    """Raise `ValueError` if `column_count` is above the limit."""
    if column_count > MAX_COLUMNS:
        raise ValueError(f"has {column_count:,} columns; the limit is {MAX_COLUMNS:,}")


def convert_columns_to_table(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    """Return a table of `columns`: pairs of a name and a series, array or list."""
    names, arrays = [], []
    for name, values in columns:
        names.append(str(name))
        arrays.append(convert_to_arrow_column(values))
    return pa.table(arrays, names=names)


def convert_to_arrow_column(values: Any) -> pa.Array:
    """Return the series, array or list `values` in its Arrow type, or else as text."""
    import pandas as pd  # slow to import

    try:
        array = pa.array(values, from_pandas=True)
        value_type = getattr(array.type, "value_type", array.type)
        if not isinstance(value_type, pa.BaseExtensionType):  # as intervals and UUIDs are
            return array
    except pa.ArrowException, TypeError, OverflowError:  # such as numbers mixed with words
        pass
    return pa.array(pd.Series(values).astype(object).astype("string"))


def _read_label_column(table: Table, name: str) -> pa.Array:
    column = table.get_column(name)
    if _is_list(column.type):
        row_index = pc.index(pc.equal(pc.list_value_length(column), 1).fill_null(False), False)
        if row_index.as_py() >= 0:
            row_number = table.row_numbers[row_index.as_py()]
            raise ValueError(
                f"row {row_number}, column {name!r}: a row needs one label, not a list"
            )
        column = pc.list_flatten(column)
    if isinstance(column.type, pa.BaseExtensionType):
        column = cast_to_text(column)
    if pa.types.is_nested(column.type):
        raise ValueError(f"column {name!r}: a row needs one label, not a {column.type}")
    return column.combine_chunks()


def _read_vectors(column: pa.ChunkedArray) -> np.ndarray:
    lists = column.combine_chunks().cast(pa.list_(pa.float32()))
    if lists.null_count or len(lists.value_lengths().unique()) > 1:
        raise ValueError(f"every row of '{VECTOR_COLUMN}' needs the same number of values")
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)


def _clear_values(column: pa.ChunkedArray, values: Sequence[str]) -> pa.ChunkedArray:
    is_missing = pc.is_in(pc.utf8_trim_whitespace(cast_to_text(column)), pa.array(values))
    return pc.if_else(is_missing, None, column) if pc.any(is_missing).as_py() else column


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
