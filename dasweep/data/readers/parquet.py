"""Parquet files, and directories of Parquet parts."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.image_directory import IMAGE_SUFFIXES, list_visible_files
from dasweep.data.readers.table_chunks import iterate_table_chunks
from dasweep.data.table import TableOrigin
from dasweep.data.types import CHUNK_ROWS, Chunk
from dasweep.storage.remote_path import download


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of the file `path`, with the labels in `options.label`."""
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield from _read_batches(file.iter_batches(CHUNK_ROWS), file.schema_arrow, path, options)


def is_parquet_directory(path: Path) -> bool:
    """Return whether the directory `path` holds Parquet files and no images."""
    suffixes = {file.suffix.lower() for file in list_visible_files(path)}
    return ".parquet" in suffixes and suffixes.isdisjoint(IMAGE_SUFFIXES)


def read_parquet_directory(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of the parts below `path`, in the order of their names, as pandas does.

    A subdirectory named `column=value` adds that column, which may be `options.label`.
    """
    import pyarrow.dataset as ds  # slow to import

    files = sorted(str(file) for file in list_visible_files(path) if file.suffix == ".parquet")
    root = str(download(path))
    dataset = ds.dataset(files, format="parquet", partitioning="hive", partition_base_dir=root)
    schemas = [dataset.schema, *(part.physical_schema for part in dataset.get_fragments())]
    dataset = dataset.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
    batches = dataset.to_batches(batch_size=CHUNK_ROWS, batch_readahead=1, fragment_readahead=1)
    return _read_batches(batches, dataset.schema, path, options)


def _read_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path, options: ReadOptions
) -> Iterator[Chunk]:
    # A range index is described by a dict, and has no column.
    index_entries = (schema.pandas_metadata or {}).get("index_columns", [])
    index_columns = frozenset(entry for entry in index_entries if isinstance(entry, str))
    origin = TableOrigin(str(path), decimal=options.decimal, index_columns=index_columns)
    interval_indices = [index for index, field in enumerate(schema) if _is_interval(field.type)]
    tables = (_format_intervals(pa.table(batch), interval_indices) for batch in batches)
    return iterate_table_chunks(tables, origin, options)


def _is_interval(data_type: pa.DataType) -> bool:
    """Whether it is how pandas stores an interval, such as a bin of `pd.cut`."""
    data_type = getattr(data_type, "storage_type", data_type)
    return pa.types.is_struct(data_type) and data_type.names == ["left", "right"]


def _format_intervals(table: pa.Table, column_indices: list[int]) -> pa.Table:
    for index in column_indices:
        texts = [_format_interval(value) for value in table.column(index).to_pylist()]
        table = table.set_column(index, table.field(index).name, pa.array(texts, pa.string()))
    return table


def _format_interval(value: Any) -> str | None:
    """Arrow gives a `pd.Interval` if pandas has registered that type, and a dict otherwise."""
    if isinstance(value, dict):
        return f"({value['left']}, {value['right']}]"
    return None if value is None else str(value)
