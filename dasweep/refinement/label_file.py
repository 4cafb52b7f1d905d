"""`to_label.csv`: the file in which the user types the labels."""

import csv
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dasweep.data.labels import MISSING_LABELS, match_classes
from dasweep.data.read_options import ReadOptions
from dasweep.data.readers import read_chunks
from dasweep.data.table import Table, format_name_list, normalize_column_name
from dasweep.errors import BadInput
from dasweep.storage.io import escape_spreadsheet_formula, open_atomic_path

ROW_COLUMN = "row"
OTHER_CLASS = "other"  # what the user types for a class that the source lacks
# A spreadsheet may format 1234 as 1,234 or as 1234.00.
ROW_INDEX_PATTERN = re.compile(r"\+?(\d{1,3}(?:[,.'’\s]\d{3})+|\d{1,18})(?:[.,]0{1,2})?")
MAX_LISTED_LINES = 5

type FileRow = dict[str, Any]  # cells by column name


def read_label_rows(path: Path, options: ReadOptions) -> list[FileRow]:
    """Return the rows of the file at `path`, with all their cells as they were typed.

    Whatever their spelling in the file, two keys are `ROW_COLUMN` and `options.label`.
    """
    return [cells for _, cells in _iterate_numbered_rows(path, options)]


def _iterate_numbered_rows(path: Path, options: ReadOptions) -> Iterator[tuple[int, FileRow]]:
    for chunk in read_chunks(path, options):
        if not isinstance(chunk.content, Table) or chunk.passthrough_columns is None:
            raise BadInput(f"{path} must be a table with the columns 'row' and '{options.label}'")
        names = chunk.passthrough_columns.column_names
        keys = list(map(normalize_column_name, names))
        if keys == [ROW_COLUMN, ReadOptions.label]:  # as the Python interface writes it
            keys[1] = normalize_column_name(options.label)
        for name in (ROW_COLUMN, options.label):
            if (count := keys.count(normalize_column_name(name))) != 1:
                raise BadInput(
                    f"{path} needs one column '{name}', and has {count}. "
                    f"Its columns are {format_name_list(names)}"
                )
            names[keys.index(normalize_column_name(name))] = name
        names = _make_names_unique(names)
        columns = (column.to_pylist() for column in chunk.passthrough_columns.columns)
        rows = (dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True))
        yield from zip(chunk.content.row_numbers.tolist(), rows, strict=True)


def write_label_rows(path: Path, rows: Sequence[FileRow]) -> None:
    """Write `rows` to the CSV file at `path`, with the columns in the order of first use."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    with (
        open_atomic_path(path) as partial_path,
        partial_path.open("w", encoding="utf-8", newline="") as file,
    ):
        for cells in (names, *(map(row.get, names) for row in rows)):
            csv.writer(file).writerow(map(escape_spreadsheet_formula, cells))


def rename_reserved_columns(names: Sequence[str], label_name: str) -> list[str]:
    """Return the target's column `names`, changed where they would collide in a label file.

    `row` and `label_name` are reserved.
    """
    reserved_keys = {ROW_COLUMN, normalize_column_name(label_name)}
    return _make_names_unique(
        [f"input_{n}" if normalize_column_name(n) in reserved_keys else n for n in names]
    )


def parse_row_index(cell: Any) -> int | None:
    """Return the index in a `cell` of the column `row`, or None if it has none."""
    match = ROW_INDEX_PATTERN.fullmatch(_format_cell(cell))
    return int(re.sub(r"\D", "", match[1])) if match else None


def read_target_labels(
    path: Path, options: ReadOptions, classes: Sequence[Any], row_count: int
) -> dict[int, int]:
    """Return the class index of each labeled row in the file at `path`: -1 for `OTHER_CLASS`.

    Args:
        path: A table with the columns `row` and `options.label`. Empty labels are skipped.
        options: How to read it.
        classes: The source's classes.
        row_count: The number of rows in the target.
    """
    labels: dict[int, int] = {}
    invalid_labels: dict[int, str] = {}
    cells = list(_iterate_labeled_cells(path, options, row_count))
    class_indices = _match_labels([text for _, _, text in cells], classes)
    for line_number, row, text in cells:
        if text not in class_indices:
            invalid_labels[line_number] = text
        elif labels.setdefault(row, class_indices[text]) != class_indices[text]:
            raise BadInput(f"{path}: row {row} has two different labels. Keep one")
    if invalid_labels:
        raise BadInput(f"{path}: {_describe_invalid_labels(invalid_labels, classes)}")
    if not labels:
        raise BadInput(f"{path}: no row has a label in the column '{options.label}'. Is it saved?")
    return labels


def _iterate_labeled_cells(
    path: Path, options: ReadOptions, row_count: int
) -> Iterator[tuple[int, int, str]]:
    for line_number, cells in _iterate_numbered_rows(path, options):
        text, row_text = _format_cell(cells[options.label]), _format_cell(cells[ROW_COLUMN])
        is_header = normalize_column_name(row_text) == ROW_COLUMN  # a sort can move it
        if text.lower() in MISSING_LABELS or is_header:
            continue
        row = parse_row_index(row_text)
        if row is None or row >= row_count:
            raise BadInput(
                f"{path}: the label {text[:30]!r} has {row_text[:30]!r} in the column 'row', "
                f"which must be a target row's index, from 0 to {row_count - 1}"
            )
        yield line_number, row, text


def _match_labels(texts: Sequence[str], classes: Sequence[Any]) -> dict[str, int]:
    """Return the class index of each of `texts` that has one."""
    indices = {}
    for text in set(texts):
        # Besides the text itself: without a formula's escape, and as a spreadsheet changes it.
        spellings = [text, text.removeprefix("'"), text.swapcase()]
        spellings += [str(name) for name in classes if str(name).lstrip("0") == text]
        matches = (match_classes([spelling], classes)[0] for spelling in spellings)
        index = next((index for index in matches if index >= 0), -1)
        if index >= 0 or text.lower() == OTHER_CLASS:
            indices[text] = index
    return indices


def _describe_invalid_labels(labels: Mapping[int, str], classes: Sequence[Any]) -> str:
    (line_number, text), *others = labels.items()
    close_names = difflib.get_close_matches(text, list(map(str, classes)), 1)
    hint = f"Did you mean {close_names[0]!r}?" if close_names else ""
    hint = hint or f"The classes are {format_name_list(classes)}."
    lines = ", ".join(str(number) for number, _ in others[:MAX_LISTED_LINES])
    lines += ", ..." if others[MAX_LISTED_LINES:] else ""
    return (
        f"line {line_number} has the label {text[:30]!r}, which is not a class. {hint} "
        f"For a class that the source lacks, type {OTHER_CLASS!r}"
    ) + (f". Also check line {lines}" if others else "")


def _make_names_unique(names: Sequence[str]) -> list[str]:
    unique_names: dict[str, None] = {}
    for name in names:
        while name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(unique_names)


def _format_cell(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()
