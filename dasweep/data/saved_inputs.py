"""Saving a Python caller's data as files, from which a run can be launched and resumed."""

import os
import tempfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from dasweep.data.images import Images
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.in_memory import convert_in_memory_data, convert_labels
from dasweep.data.table import cast_to_text, normalize_column_name
from dasweep.errors import BadInput
from dasweep.storage.integrity import compute_file_digest
from dasweep.storage.remote_path import get_local_path, parse_path, upload
from dasweep.storage.urls import is_url

MIN_ROWS_PER_CLASS = 5  # with fewer, a feature may match the classes one to one by chance


class SavedSource(NamedTuple):
    """The files of a source, and how its labels are stored in them."""

    paths: list[Path]
    label_name: str
    dropped_names: list[str]  # columns that encoded the labels


def save_source(data: Any, label: Any, directory: Path) -> SavedSource:
    """Save `data` in `directory`, unless it is files already.

    `label` is a column's name or the labels. No column that they came from stays a feature: it
    would let the target's labels decide its predictions.
    """
    paths = _get_paths(data)
    if isinstance(label, str) and isinstance(data, list) and all(map(_is_location, data)):
        paths = list(map(parse_path, data))  # a list of texts would have no label column
    if paths:
        if not isinstance(label, str):
            raise BadInput("files hold their own labels: give the name of that column")
        return SavedSource(paths, label, [])
    rows = _convert_rows(data)
    if isinstance(label, str):
        return SavedSource([_save_rows(rows, None, directory / "source")], label, [])
    labels = convert_labels(label, rows.shape[0])
    if not isinstance(rows, pa.Table):
        _reject_label_feature(rows, labels)
        return SavedSource([_save_rows(rows, labels, directory / "source")], ReadOptions.label, [])
    label_name, dropped_names = _find_label_columns(rows, labels, _get_series_name(label))
    keys = set(map(normalize_column_name, [label_name, *dropped_names]))
    indices = [
        i for i, name in enumerate(rows.column_names) if normalize_column_name(name) not in keys
    ]
    table = rows.select(indices).append_column(label_name, labels)
    return SavedSource([_save_rows(table, None, directory / "source")], label_name, dropped_names)


def save_target(data: Any, directory: Path) -> Path:
    """Return the file that holds `data`, saving it in `directory` unless it is one already."""
    paths = _get_paths(data)
    if len(paths) > 1:  # the command would take all but the last for sources
        raise BadInput(f"the target must be one file or directory, not {len(paths)}")
    return paths[0] if paths else _save_rows(_convert_rows(data), None, directory / "target")


def _get_paths(data: Any) -> list[Path]:
    """Return the paths that `data` is, or none. A list of strings may be texts."""
    if isinstance(data, str | Path):
        return [parse_path(data)]
    if isinstance(data, list) and all(map(_is_path, data)):
        return list(map(parse_path, data))
    return []


def _is_location(item: Any) -> bool:
    return _is_path(item) or (isinstance(item, str) and is_url(item))


def _is_path(item: Any) -> bool:
    return isinstance(item, Path) or (isinstance(item, str) and os.path.isfile(item))  # noqa: PTH113


def _convert_rows(data: Any) -> Any:
    rows = convert_in_memory_data(data, "text")
    if isinstance(rows, Images):
        raise BadInput("give images as a directory, or as one uint8 array: (rows, y, x, channels)")
    if isinstance(rows, np.ndarray) and rows.dtype == object:  # it could be saved only as a pickle
        try:
            return rows.astype(np.float32)
        except (ValueError, TypeError) as error:
            raise BadInput(f"an array must hold numbers ({error}). Give a data frame") from None
    return rows


def _get_series_name(label: Any) -> str | None:
    if isinstance(label, pd.DataFrame):
        return str(label.columns[0])
    return str(label.name) if isinstance(label, pd.Series) and label.name is not None else None


def _find_label_columns(
    table: pa.Table, labels: pa.Array, series_name: str | None
) -> tuple[str, list[str]]:
    """Return the name for the label column, and the other columns that map one to one to `labels`.

    Labels that are a column's own values, or a series of its name, take that column's name.
    """
    label_text = cast_to_text(pa.chunked_array([labels]))
    label_codes = _encode_by_first_occurrence(label_text)
    has_enough_rows = len(labels) >= MIN_ROWS_PER_CLASS * (label_codes.max(initial=0) + 1)
    equal_names, encoding_names = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            continue
        if np.array_equal(_encode_by_first_occurrence(column), label_codes):
            if cast_to_text(column).equals(label_text):
                equal_names.append(name)
            elif has_enough_rows:
                encoding_names.append(name)
    if series_name in table.column_names:
        label_name = str(series_name)
    else:
        label_name = next(iter(equal_names), ReadOptions.label)
    return label_name, [name for name in equal_names + encoding_names if name != label_name]


def _encode_by_first_occurrence(column: pa.ChunkedArray) -> np.ndarray:
    """Two columns map one to one exactly if these codes are equal."""
    if not pa.types.is_primitive(column.type) or column.type == pa.float16():
        column = cast_to_text(column)
    return column.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()


def _reject_label_feature(rows: Any, labels: pa.Array) -> None:
    values = labels.to_numpy(zero_copy_only=False)
    if not isinstance(rows, np.ndarray) or rows.ndim != 2 or values.dtype.kind not in "biuf":
        return
    is_label = (rows == values[:, None]).all(0)
    if is_label.any() and 2 <= len(np.unique(values)) <= len(values) / (2 * MIN_ROWS_PER_CLASS):
        raise BadInput(
            f"column {is_label.argmax()} of the source equals the labels. "
            "Remove it from the source and the target"
        )


def _save_rows(rows: Any, labels: pa.Array | None, stem: Path) -> Path:
    """The file is named by its content, so that an earlier call's is never overwritten."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        dir=get_local_path(stem.parent), delete_on_close=False
    ) as file:
        if isinstance(rows, pa.Table):
            _write_table(rows, file)
        else:
            _write_arrays(rows, labels, file)
        file.close()
        digest = compute_file_digest(Path(file.name))[:8]
        suffix = "parquet" if isinstance(rows, pa.Table) else "npz"
        path = stem.with_name(f"{stem.name}-{digest}.{suffix}")
        Path(file.name).replace(get_local_path(path))
    upload(path)
    return path


def _write_table(table: pa.Table, file: IO[bytes]) -> None:
    try:
        pq.write_table(table, file)
    except pa.ArrowNotImplementedError as error:  # it names the column
        raise BadInput(f"the data cannot be saved as Parquet: {error}") from None


def _write_arrays(rows: Any, labels: pa.Array | None, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {"X": rows}
    if sparse.issparse(rows):  # as scipy.sparse.save_npz writes it
        names = "data", "indices", "indptr", "shape", "format"
        arrays = {name: getattr(rows, name) for name in names}
    if labels is not None:
        is_numeric = pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)
        if labels.null_count:  # NaN and "" are read as missing
            labels = labels.cast(pa.float64()) if is_numeric else labels.cast(pa.string())
            labels = labels.fill_null(np.nan if is_numeric else "")
        arrays["y"] = np.array(labels.to_pylist())
    np.savez(file, **arrays)
