"""CSV and TSV files, with dialect detection. Every cell is read as text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.grid import HEAD_ROWS, NumberedRow, Row, iterate_grid_chunks
from dasweep.data.readers.text_files import get_format_suffix, open_text_file
from dasweep.data.table import TableOrigin, normalize_column_name
from dasweep.data.types import Chunk

MAX_CELL_LENGTH = 10_000_000
MAX_HEAD_LENGTH = 1_000_000  # characters from which the delimiter is found, beyond MIN_HEAD_LINES
MIN_HEAD_LINES = 20
MIN_REGULAR_ROW_FRACTION = 0.8
QUOTED_CELL_PATTERN = re.compile(r'"((?:[^"]|"")*)"')


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `path`, read with `options`. The delimiter is found from the file."""
    csv.field_size_limit(MAX_CELL_LENGTH)
    is_csv = get_format_suffix(path) == ".csv"
    with open_text_file(path, options.encoding) as file:
        lines = _read_head_lines(file)
        delimiter = _detect_delimiter(lines)
        if _is_single_column(lines, delimiter, options):
            # With a tab as the delimiter, commas and semicolons stay in the text.
            delimiter, is_quoted = "\t", is_csv
        else:
            delimiter = delimiter or ("," if is_csv else "\t")
            is_quoted = delimiter != "\t"
        if not is_quoted:
            file.seek(0)
            is_quoted = not _has_one_row_per_line(file)
        file.seek(0)
        yield from iterate_grid_chunks(
            _parse_rows(file, delimiter, is_quoted),
            TableOrigin(str(path), delimiter, options.decimal),
            options,
            _convert_rows,
        )


def _convert_rows(rows: Sequence[Row]) -> list[pa.Array]:
    """One conversion and a transpose, since a conversion for each column is slow on wide tables."""
    cells = pa.array(list(itertools.chain.from_iterable(rows)), pa.large_string())
    cells = cells.take(np.arange(len(cells)).reshape(len(rows), -1).T.ravel())
    return [cells.slice(start, len(rows)) for start in range(0, len(cells), len(rows))]


def _read_head_lines(file: Iterable[str]) -> list[str]:
    lines, length = [], 0
    for line in itertools.islice(file, HEAD_ROWS):
        lines.append(line)
        length += len(line)
        if length > MAX_HEAD_LENGTH and len(lines) >= MIN_HEAD_LINES:
            break
    return lines


def _parse_rows(lines: Iterable[str], delimiter: str, is_quoted: bool) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty, each with the number of its first line."""
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=is_quoted
    )
    line_number = 1
    try:
        for row in reader:
            if row == [""] or any(map(str.strip, row)):  # "" is how a lone empty cell is written
                yield line_number, row if is_quoted else list(map(_remove_quotes, row))
            line_number = reader.line_num + 1
    except csv.Error as error:
        hint = 'Put a cell that holds " or a delimiter in quotes, and double each " in it'
        raise ValueError(f"line {line_number}: {error}. {hint}") from None


def _remove_quotes(cell: str) -> str:
    match = cell.startswith('"') and QUOTED_CELL_PATTERN.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _detect_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that gives nearly all `lines` the same number of cells, if any does."""
    dialects = [("\t", csv.QUOTE_NONE), *((delimiter, csv.QUOTE_MINIMAL) for delimiter in "\t;,|")]
    for delimiter, quoting in dialects:
        if _score_delimiter(lines, delimiter, quoting, skip_title=False) == 1:
            return delimiter
    for delimiter, quoting in dialects:
        if _score_delimiter(lines, delimiter, quoting, skip_title=True) > MIN_REGULAR_ROW_FRACTION:
            return delimiter
    return None


def _score_delimiter(lines: list[str], delimiter: str, quoting: Any, skip_title: bool) -> float:
    """Return the fraction of rows that have the most common width, or 0 if that is one cell."""
    widths = [len(row) for row in csv.reader(lines, delimiter=delimiter, quoting=quoting) if row]
    common_width = Counter(reversed(widths or [1])).most_common(1)[0][0]
    if common_width == 1:
        return 0
    start_index = widths.index(common_width) if skip_title else 0
    return widths.count(common_width) / len(widths[start_index:])


def _is_single_column(lines: list[str], delimiter: str | None, options: ReadOptions) -> bool:
    """Whether each line is one text, whose commas and semicolons are punctuation."""
    lines = [line for line in lines if line.strip()]
    if delimiter == "\t" or not lines:
        return False
    if options.header:
        is_header_row = options.header[0] in map(str.strip, lines[0].split(delimiter or ","))
        return len(options.header) == 1 and not is_header_row
    if re.search("[,;|\t]", lines[0]):
        return False
    # The first line is the one column's name, or else a title above a wider header.
    keys = {normalize_column_name(cell) for line in lines[1:] for cell in re.split("[,;|]", line)}
    has_bare_delimiter = any(re.search(r"[^\d][,;|]\S|\d[,;|][^\d\s]", line) for line in lines)
    if normalize_column_name(options.label) in keys:
        return False
    return delimiter is None or not has_bare_delimiter


def _has_one_row_per_line(lines: Iterable[str]) -> bool:
    """Whether all lines below any title have as many tabs. Quotes then cannot join two of them."""
    tab_counts = (line.count("\t") for line in lines if line.strip())
    return len(set(itertools.dropwhile(lambda tab_count: not tab_count, tab_counts))) <= 1
