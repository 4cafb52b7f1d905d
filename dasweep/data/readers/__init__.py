"""Readers of data files. Each yields chunks. A new format is a function and a `READERS` line."""

import csv
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.arrays import read_npy, read_npz
from dasweep.data.readers.delimited import read_delimited
from dasweep.data.readers.image_directory import read_image_directory
from dasweep.data.readers.json_lines import read_json_lines
from dasweep.data.readers.parquet import is_parquet_directory, read_parquet, read_parquet_directory
from dasweep.data.readers.spreadsheet import read_spreadsheet
from dasweep.data.readers.svmlight import read_svmlight
from dasweep.data.readers.text_files import DECOMPRESSION_ERRORS, get_format_suffix
from dasweep.data.types import Chunk
from dasweep.errors import BadInput

type Reader = Callable[[Path, ReadOptions], Iterator[Chunk]]

READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_spreadsheet),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    ".parquet": read_parquet,
    **dict.fromkeys((".svmlight", ".svm", ".libsvm"), read_svmlight),
    ".npz": read_npz,
    ".npy": read_npy,
}
READ_ERRORS = (ValueError, OSError, csv.Error, zlib.error, pa.ArrowException, *DECOMPRESSION_ERRORS)


def read_chunks(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the non-empty chunks of the file or directory `path`, read with `options`.

    Raises `BadInput`, naming `path`, if it cannot be read.
    """
    try:
        yield from (chunk for chunk in _select_reader(path)(path, options) if len(chunk.labels))
    except UnicodeError:
        raise BadInput(
            f"{path}: not {options.encoding.upper()} text. Give its encoding setting, such as "
            "utf-8, cp1252 or utf-16"
        ) from None
    except READ_ERRORS as error:
        raise BadInput(f"{path}: {' '.join(str(error).split())}") from None


def _select_reader(path: Path) -> Reader:
    if not path.exists():
        raise BadInput(f"there is no file or directory {path}")
    if path.is_dir():
        return read_parquet_directory if is_parquet_directory(path) else read_image_directory
    if reader := READERS.get(get_format_suffix(path)):
        return reader
    raise BadInput(f"{path}: a data file's name must end in one of {', '.join(READERS)}")
