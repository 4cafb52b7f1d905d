"""NumPy arrays and SciPy sparse matrices. They hold vectors, images or named columns."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from dasweep.data.images import Images
from dasweep.data.labels import clean_labels
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.table_chunks import convert_columns_to_table, iterate_table_chunks
from dasweep.data.table import TableOrigin
from dasweep.data.types import CHUNK_ROWS, Chunk
from dasweep.engine.feature_matrix import FeatureMatrix

FEATURE_ARRAY_NAMES = ("features", "X", "x")


def read_npy(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of the array in `path`.

    The labels are a structured array's field `options.label`, or else in `<stem>.<label>.npy`.
    """
    rows = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
    if rows.dtype.names:
        cells = convert_columns_to_table((name, rows[name]) for name in rows.dtype.names)
        return iterate_table_chunks([cells], TableOrigin(str(path)), options)
    labels_path, labels = path.parent / f"{path.stem}.{options.label}.npy", None
    if labels_path.is_file():
        with labels_path.open("rb") as file:
            labels = _read_labels(lambda: np.lib.format.read_array(file))
    return _iterate_labeled_chunks(np.asarray(rows), labels, options)


def read_npz(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `path`, with the labels in its array `options.label` or `y`."""
    if not zipfile.is_zipfile(path):
        raise ValueError("not a file from numpy.savez")
    with np.load(path, allow_pickle=False) as arrays:
        if name := next((name for name in FEATURE_ARRAY_NAMES if name in arrays), None):
            rows = arrays[name]
        elif "indptr" in arrays:
            rows = sparse.csr_array(sparse.load_npz(path))
            rows.check_format(full_check=True)
        else:
            raise ValueError(f"needs an array named 'features' or 'X', but has {arrays.files}")
        label_name = options.label if options.label in arrays else "y"
        labels = _read_labels(lambda: arrays.get(label_name))
    return _iterate_labeled_chunks(rows, labels, options)


def _read_labels(read_array: Callable[[], np.ndarray | None]) -> np.ndarray | None:
    try:
        return read_array()
    except ValueError:
        raise ValueError(
            "its labels are pickled objects, or damaged. Save labels.astype(str)"
        ) from None


def _iterate_labeled_chunks(
    rows: FeatureMatrix, labels: np.ndarray | None, options: ReadOptions
) -> Iterator[Chunk]:
    for chunk in iterate_array_chunks(rows, labels):
        yield chunk._replace(labels=clean_labels(chunk.labels, options.missing))


def iterate_array_chunks(rows: FeatureMatrix, labels: np.ndarray | None = None) -> Iterator[Chunk]:
    """Yield `rows` with their `labels`, if any.

    An array of `uint8` with the shape `[row, y, x]` or `[row, y, x, channel]` holds images.
    """
    if rows.ndim < 2 or rows.dtype.kind == "c":
        raise ValueError(
            f"expected real numbers of the shape (rows, features), not {rows.dtype} {rows.shape}"
        )
    row_count = rows.shape[0]
    if labels is not None and labels.size != row_count:
        raise ValueError(
            f"each of {row_count:,} rows needs one label, but the labels' shape is {labels.shape}"
        )
    column = pa.nulls(row_count) if labels is None else pa.array(labels.ravel(), from_pandas=True)
    has_image_shape = rows.ndim > 2 and rows.shape[3:] in ((), (1,), (3,), (4,))
    for start in range(0, row_count, CHUNK_ROWS):
        part = rows[start : start + CHUNK_ROWS]
        part_labels = column.slice(start, part.shape[0])
        if rows.dtype == np.uint8 and has_image_shape:
            yield Chunk(Images(part), part_labels)
        else:
            yield Chunk(part.reshape(part.shape[0], -1).astype(np.float32), part_labels)
