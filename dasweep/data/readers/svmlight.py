"""Sparse vectors in the svmlight (LIBSVM) text format."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from dasweep.data.labels import clean_labels
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.text_files import open_text_file
from dasweep.data.types import CHUNK_ROWS, Chunk

UNLABELED_LINE_PATTERN = re.compile(r"\s*\d+:")


def read_svmlight(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `path`, read with `options`. A line's label is optional."""
    with open_text_file(path, options.encoding) as file:
        checked_lines = _reject_ambiguous_blank_lines(line.rstrip() + "\n" for line in file)
        for chunk_index, lines in enumerate(itertools.batched(checked_lines, CHUNK_ROWS)):
            try:
                chunk = _parse_lines(lines)
            except ValueError, OverflowError:
                for line_number, line in enumerate(lines, chunk_index * CHUNK_ROWS + 1):
                    _validate_line(line, line_number)
                raise
            yield chunk._replace(labels=clean_labels(chunk.labels, options.missing))


def _reject_ambiguous_blank_lines(lines: Iterable[str]) -> Iterator[str]:
    """Among rows without labels, a blank line may be spacing or a row of zeros."""
    is_unlabeled, blank_line_number = False, 0
    for line_number, line in enumerate(lines, 1):
        if UNLABELED_LINE_PATTERN.match(line):
            if blank_line_number:
                raise ValueError(
                    f"line {blank_line_number} is blank. Delete it, or write 0:0 for a row of zeros"
                )
            is_unlabeled = True
        elif is_unlabeled and not line.strip():
            blank_line_number = blank_line_number or line_number
        yield line


def _parse_lines(lines: Iterable[str]) -> Chunk:
    from sklearn.datasets import load_svmlight_file  # slow to import, and seldom needed

    text = "".join(f"nan {line}" if UNLABELED_LINE_PATTERN.match(line) else line for line in lines)
    # Read as zero-based, a one-based file only gains an empty column, so every file has one base.
    rows, labels = load_svmlight_file(io.BytesIO(text.encode()), dtype=np.float32, zero_based=True)
    return Chunk(sparse.csr_array(rows), pa.array(labels, from_pandas=True))


def _validate_line(line: str, line_number: int) -> None:
    try:
        _parse_lines([line])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"line {line_number} is not 'label index:value ...': {error}") from None
