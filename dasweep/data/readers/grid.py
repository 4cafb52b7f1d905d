"""From the rows of a CSV file or a worksheet to chunks: finding the header, and row widths."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dasweep.data.labels import cast_integer_labels
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.table_chunks import build_table_chunk, validate_column_count
from dasweep.data.table import Table, TableOrigin, normalize_column_name
from dasweep.data.types import CHUNK_ROWS, Chunk

HEAD_ROWS = 200  # from which the delimiter and the header are found
CHUNK_CELLS = 4_000_000

type Row = list[Any]  # an empty cell is ""
type NumberedRow = tuple[int, Row]


def iterate_grid_chunks(
    rows: Iterator[NumberedRow],
    origin: TableOrigin,
    options: ReadOptions,
    convert_rows: Callable[[Sequence[Row]], list[pa.Array]],
) -> Iterator[Chunk]:
    """Yield the non-empty `rows` of `origin` below its header, read with `options`.

    `convert_rows` turns rows of equal width into columns.
    """
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        return
    names, start_index = _read_header([row for _, row in head], options)
    validate_column_count(len(names))
    ends_in_label = normalize_column_name(names[-1]) == normalize_column_name(options.label)
    body = _normalize_row_widths(
        itertools.chain(head[start_index:], rows), len(names), ends_in_label
    )
    batch_size = min(CHUNK_ROWS, CHUNK_CELLS // len(names) + 1)
    for batch_index, batch in enumerate(itertools.batched(body, batch_size)):
        row_numbers, batch_rows = zip(*batch, strict=True)
        columns = convert_rows(batch_rows)
        table = Table(pa.Table.from_arrays(columns, names), origin, np.array(row_numbers))
        chunk = build_table_chunk(table, options, batch_index == 0)
        yield chunk._replace(labels=cast_integer_labels(chunk.labels))


def _read_header(rows: list[Row], options: ReadOptions) -> tuple[list[str], int]:
    """Return the column names, and the index of the first row of data."""
    label_key = normalize_column_name(options.label)
    if not options.header:
        header_index = _find_header_index(rows, label_key)
        return _format_names(rows[header_index]), header_index + 1
    feature_names = [name for name in options.header if normalize_column_name(name) != label_key]
    # A model stores the header option, and a later file may name its columns itself.
    if feature_names and set(map(normalize_column_name, feature_names)) <= _get_keys(rows[0]):
        return _format_names(rows[0]), 1
    has_labels = any(len(row) >= len(options.header) for row in rows)
    return list(options.header) if has_labels else feature_names, 0


def _find_header_index(rows: list[Row], label_key: str) -> int:
    """A title above the header has fewer cells, or empty ones at its end."""
    common_width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    extents = [_get_extent(row) if len(row) == common_width else -1 for row in rows]
    widest_index = extents.index(max(extents))
    labeled_indices = (i for i in range(widest_index + 1) if label_key in _get_keys(rows[i]))
    return max(labeled_indices, default=widest_index)


def _get_extent(row: Row) -> int:
    """Return the index of the last cell that is not empty."""
    return next((i for i in reversed(range(len(row))) if str(row[i]).strip()), 0)


def _format_names(row: Row) -> list[str]:
    return [str(cell).strip() for cell in row]


def _get_keys(row: Row) -> set[str]:
    return set(map(normalize_column_name, _format_names(row)))


def _normalize_row_widths(
    rows: Iterable[NumberedRow], width: int, ends_in_label: bool
) -> Iterator[NumberedRow]:
    for line_number, row in rows:
        if len(row) == width:
            yield line_number, row
        elif row == [""]:  # a line of spaces
            continue
        elif len(row) >= width - ends_in_label and not "".join(map(str, row[width:])).strip():
            yield line_number, [*row, ""][:width]
        else:
            raise ValueError(
                f"line {line_number} has {len(row)} cell(s), but the header has {width}"
            )
