"""Rows as Arrow tables, the form in which a run stores them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from scipy import sparse

from dasweep.engine.feature_matrix import FeatureMatrix, Shape


def encode_rows(rows: FeatureMatrix) -> pa.Table:
    """Return `rows` as a table: binary pixels, dense lists, or lists of values and columns."""
    row_count, feature_count = rows.shape
    if rows.dtype == np.uint8:
        pixels = pa.py_buffer(np.ascontiguousarray(rows))
        return pa.table(
            {"pixels": pa.Array.from_buffers(pa.binary(feature_count), row_count, [None, pixels])}
        )
    if isinstance(rows, np.ndarray):
        offsets = pa.array(np.arange(row_count + 1) * feature_count, pa.int32())
        return pa.table({"values": pa.ListArray.from_arrays(offsets, rows.ravel())})
    offsets = pa.array(rows.indptr, pa.int32())
    parts = {"values": rows.data, "columns": rows.indices.astype(np.int32)}
    return pa.table({name: pa.ListArray.from_arrays(offsets, part) for name, part in parts.items()})


@dataclass(frozen=True)
class RowCodec:
    """Decodes rows of the `shape`."""

    shape: Shape
    sparse: bool  # whether rows that are stored sparse are decoded as sparse

    def decode(self, table: pa.Table) -> FeatureMatrix:
        """Return the rows that `encode_rows` put in `table`."""
        feature_count = math.prod(self.shape)
        if "pixels" in table.column_names:
            pixels = bytearray().join(table["pixels"].to_pylist())
            return np.frombuffer(pixels, np.uint8).reshape(-1, feature_count)
        lists = table["values"].combine_chunks()
        values = lists.flatten().to_numpy()
        if "columns" not in table.column_names:
            return values.reshape(-1, feature_count).copy()
        offsets = np.append(0, lists.value_lengths().to_numpy().cumsum()).astype(np.int32)
        columns = table["columns"].combine_chunks().flatten().to_numpy()
        rows = sparse.csr_array((values, columns, offsets), (len(table), feature_count), copy=True)
        return rows if self.sparse else rows.toarray()


def write_row_stream(file: BinaryIO, chunks: Iterable[FeatureMatrix]) -> int:
    """Write `chunks`, at least one, to `file` as an Arrow stream, and return their number."""
    tables = map(encode_rows, chunks)
    first_table = next(tables)
    with pa.ipc.new_stream(file, first_table.schema) as writer:
        for table in itertools.chain([first_table], tables):
            writer.write_table(table)
        return writer.stats.num_record_batches


def read_row_stream(path: Path, shape: Shape) -> Iterator[FeatureMatrix]:
    """Yield the chunks that `write_row_stream` wrote to `path`, whose rows have the `shape`."""
    codec = RowCodec(shape, sparse=True)
    with path.open("rb") as file:
        for batch in pa.ipc.open_stream(file):
            yield codec.decode(pa.Table.from_batches([batch]))
