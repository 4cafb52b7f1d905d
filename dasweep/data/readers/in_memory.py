"""Data that a Python caller holds: data frames, columns, records, arrays, texts or images."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from scipy import sparse

from dasweep.data.images import Images
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers import read_chunks
from dasweep.data.readers.arrays import iterate_array_chunks
from dasweep.data.readers.image_directory import CHUNK_IMAGES
from dasweep.data.readers.table_chunks import (
    convert_columns_to_table,
    convert_to_arrow_column,
    iterate_table_chunks,
)
from dasweep.data.table import TableOrigin
from dasweep.data.types import Chunk
from dasweep.errors import BadInput
from dasweep.storage.remote_path import parse_path

type InMemoryData = pa.Table | Images | np.ndarray | sparse.csr_array


def convert_in_memory_data(data: Any, text_column: str) -> InMemoryData:
    """Return `data` as a table, images or an array, or raise `BadInput`.

    A dict of columns and a list of records are tables. So is a list of strings, with the one
    column `text_column`.
    """
    try:
        return _convert_data(data, text_column)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise BadInput(f"the data ({type(data).__name__}): {error}") from None


def convert_labels(labels: Any, row_count: int) -> pa.Array:
    """Return the series, array or list `labels`, one for each of `row_count` rows."""
    import pandas as pd  # slow to import

    # Without `object`, NumPy would spell a missing value among words as "nan".
    values = np.asarray(labels) if isinstance(labels, np.ndarray) else np.array(labels, object)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise BadInput(f"the data has {row_count:,} rows, but the labels' shape is {values.shape}")
    column = convert_to_arrow_column(pd.Series(values.ravel()).infer_objects())
    if pa.types.is_nested(column.type):
        raise BadInput("each row needs one label, not a list")
    return column


def iterate_chunks(data: Any, options: ReadOptions, text_column: str) -> Iterator[Chunk]:
    """Yield the chunks of `data`, read with `options`.

    `data` is a path, or what `convert_in_memory_data` accepts with `text_column`.
    """
    if isinstance(data, str | Path):
        yield from read_chunks(parse_path(data), options)
        return
    converted = convert_in_memory_data(data, text_column)
    try:
        if isinstance(converted, pa.Table):
            origin = TableOrigin("the table", decimal=options.decimal)
            yield from iterate_table_chunks([converted], origin, options)
        elif isinstance(converted, Images):
            for start in range(0, len(converted.items), CHUNK_IMAGES):
                items = converted.items[start : start + CHUNK_IMAGES]
                yield Chunk(Images(items), pa.nulls(len(items)))
        elif converted.shape != (0,):
            yield from iterate_array_chunks(converted)
    except (ValueError, TypeError) as error:
        raise BadInput(f"the data: {error}") from None


def _convert_data(data: Any, text_column: str) -> InMemoryData:
    if sparse.issparse(data):  # before Mapping, which a dok_array is too
        return sparse.csr_array(data)
    if isinstance(data, Mapping):
        is_one_record = not any(map(np.ndim, data.values()))
        return _convert_records([data]) if is_one_record else convert_columns_to_table(data.items())
    if hasattr(data, "iloc") and data.ndim == 2:
        return convert_columns_to_table(data.items())
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):  # Arrow, Polars
        return pa.table(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return convert_columns_to_table((name, data[name]) for name in data.dtype.names)
    if getattr(data, "ndim", 1) > 1:
        return np.asarray(data)
    if isinstance(data, set | frozenset):
        raise TypeError("its rows have no order. Give a list")
    items: list[Any] = [data] if isinstance(data, Image.Image) else list(data)
    if items and all(isinstance(item, Mapping) for item in items):
        return _convert_records(items)
    if any(isinstance(item, str) for item in items):
        return convert_columns_to_table([(text_column, items)])
    return Images(items) if items and isinstance(items[0], Image.Image | Path) else np.array(items)


def _convert_records(records: list[Mapping[Any, Any]]) -> pa.Table:
    names = dict.fromkeys(name for record in records for name in record)
    return convert_columns_to_table((name, [row.get(name) for row in records]) for name in names)
