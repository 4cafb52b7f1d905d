"""Rows that spreadsheets leave among the data: repeated headers, totals and a row of units.

Such a row loses its label and its values, but keeps its index. So a source leaves it out, and a
target's predictions still line up with its rows.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dasweep.data.table import MISSING_VALUES, Table, cast_to_text, normalize_column_name

TOTAL_PATTERN = re.compile(r"((grand |sub-?)?totals?|sum|(zwischen|gesamt)?summe|gesamt):?")
# These are ordinary categories too, so they mark a row only in the label column.
STATISTIC_PATTERN = re.compile(r"(average|mean|median|count):?")
NUMERIC_CELL_PATTERN = re.compile(r"\W*\d[\d\W]*(e[+-]?\d+)?")
FOOTER_ROWS = 3  # totals are looked for among this many last rows, and above a repeated header
INSPECTED_COLUMNS = 50
MIN_ROW_COUNT = 4  # fewer rows are too few to detect an outlier
MAX_TOTAL_FRACTION = 0.01  # a word in more rows than this is a value, not a caption


def clear_non_data_rows(
    table: Table, labels: pa.Array, label_name: str, is_first: bool
) -> tuple[Table, pa.Array, Counter[str]]:
    """Return `table` and `labels` with null in each non-data row, and those rows' counts by type.

    `label_name` is the header of `labels`. `is_first` says whether `table` starts its file.
    """
    if len(labels) < MIN_ROW_COUNT or not table.names:
        return table, labels, Counter()
    names = table.names[:INSPECTED_COLUMNS]
    columns = [table.cells.column(index) for index in range(len(names))]
    label_column = pa.chunked_array([labels])
    row_types = dict.fromkeys(_find_headers(names, columns, label_column, label_name), "header")
    last_rows = [*range(len(labels) - FOOTER_ROWS, len(labels)), *(i - 1 for i in row_types if i)]
    for row_index in last_rows:
        if _is_total_row(columns, label_column, row_index):
            row_types[row_index] = "total"
    if is_first and 0 not in row_types and _starts_with_units(columns, label_column):
        row_types[0] = "units"
    if not row_types:
        return table, labels, Counter()
    indices = np.arange(len(labels))
    nullable_indices = pa.array(indices, mask=np.isin(indices, list(row_types)))
    notes = Counter(f"{row_type} row(s) not read as data" for row_type in row_types.values())
    cleared_table = Table(table.cells.take(nullable_indices), table.origin, table.row_numbers)
    return cleared_table, labels.take(nullable_indices), notes


def _find_headers(
    names: list[str], columns: list[pa.ChunkedArray], labels: pa.ChunkedArray, label_name: str
) -> Iterator[int]:
    if not all(_is_text(column) for column in columns):
        return
    last_cells = pc.utf8_trim_whitespace(columns[-1])
    for row_index in np.flatnonzero(pc.equal(last_cells, names[-1]).fill_null(False)).tolist():
        cells = [_get_cell(column, row_index).lstrip("\ufeff") for column in columns]
        label = _get_cell(labels, row_index)
        has_label_name = normalize_column_name(label) == normalize_column_name(label_name)
        # One cell that equals its column's name may be a value.
        is_certain = has_label_name or (len(names) > 1 and not label)
        if is_certain and cells == [name.lower() for name in names]:
            yield row_index


def _is_total_row(columns: list[pa.ChunkedArray], labels: pa.ChunkedArray, row_index: int) -> bool:
    """Whether the row has numbers, and a rare caption such as Total as its only word."""
    cells = [(column, _get_cell(column, row_index)) for column in (*columns, labels)]
    words = [(column, cell) for column, cell in cells if _is_word(cell)]
    if len(words) != 1 or not any(NUMERIC_CELL_PATTERN.fullmatch(cell) for _, cell in cells[:-1]):
        return False
    column, word = words[0]
    is_caption = TOTAL_PATTERN.fullmatch(word) or (
        column is labels and STATISTIC_PATTERN.fullmatch(word)
    )
    max_count = max(1, MAX_TOTAL_FRACTION * len(labels))
    return bool(is_caption) and _count_equal_cells(column, row_index) <= max_count


def _starts_with_units(columns: list[pa.ChunkedArray], labels: pa.ChunkedArray) -> bool:
    """Whether the first row has no number, and words where the next rows have numbers."""
    word_count = 0
    for column in columns:
        first_cell, *next_cells = (_get_cell(column, index) for index in range(MIN_ROW_COUNT))
        if NUMERIC_CELL_PATTERN.fullmatch(first_cell):
            return False
        if _is_word(first_cell) and all(map(NUMERIC_CELL_PATTERN.fullmatch, next_cells)):
            word_count += _count_equal_cells(column, 0) == 1
    if not word_count:
        return False
    if labels.null_count == len(labels):
        return word_count > 1
    return _count_equal_cells(labels, 0) <= 1


def _get_cell(column: pa.ChunkedArray, row_index: int) -> str:
    value = column[row_index].as_py()
    return "" if value is None else str(value).strip().lower()


def _count_equal_cells(column: pa.ChunkedArray, row_index: int) -> int:
    text = cast_to_text(column)
    return pc.sum(pc.equal(text, text[row_index]), min_count=0).as_py()


def _is_word(cell: str) -> bool:
    return cell not in MISSING_VALUES and not NUMERIC_CELL_PATTERN.fullmatch(cell)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
