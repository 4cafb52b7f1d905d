"""Excel and OpenDocument workbooks."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.grid import Row, iterate_grid_chunks
from dasweep.data.table import TableOrigin, normalize_column_name
from dasweep.data.types import Chunk

HEADER_SEARCH_ROWS = 20


def read_spreadsheet(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of one worksheet of `path`, read with `options`.

    It is the first visible one that names the label column, or else the largest.
    """
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = [
                workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                for sheet in workbook.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
            ]
    except CalamineError as error:
        raise ValueError(f"not a readable workbook: {error}") from None
    sheets = [sheet for sheet in sheets if sheet.start]
    if not sheets:
        return
    labeled_sheets = (sheet for sheet in sheets if _has_cell(sheet, options.label))
    sheet = next(labeled_sheets, None) or max(sheets, key=lambda each: each.height * each.width)
    first_row_index, _ = sheet.start or (0, 0)
    rows = (
        (row_number, [_convert_cell(cell) for cell in row])
        for row_number, row in enumerate(sheet.to_python(), first_row_index + 1)
        if any(str(cell).strip() for cell in row)
    )
    origin = TableOrigin(str(path), decimal=options.decimal)
    sheet_notes = {f"worksheet(s) other than {sheet.name!r} not read": len(sheets) - 1}
    for index, chunk in enumerate(iterate_grid_chunks(rows, origin, options, _convert_rows)):
        has_note = index == 0 and len(sheets) > 1
        yield chunk._replace(notes={**chunk.notes, **sheet_notes}) if has_note else chunk


def _has_cell(sheet: CalamineSheet, name: str) -> bool:
    cells = itertools.chain.from_iterable(sheet.to_python(nrows=HEADER_SEARCH_ROWS))
    return sheet.width > 1 and normalize_column_name(name) in map(
        normalize_column_name, map(str, cells)
    )


def _convert_cell(cell: Any) -> Any:
    """A workbook stores every number as a float."""
    return (
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
    )


def _convert_rows(rows: Sequence[Row]) -> list[pa.Array]:
    return [_convert_column(cells) for cells in zip(*rows, strict=True)]


def _convert_column(cells: Sequence[Any]) -> pa.Array:
    """Numbers stay numbers, so that no decimal separator has to be chosen for them."""
    if all(cell == "" or type(cell) in (int, float) for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells])
    return pa.array(list(map(_format_cell, cells)), pa.large_string())


def _format_cell(cell: Any) -> str:
    text = str(cell)
    # Among text cells, 1.234 could be parsed as 1234. 1.2340 cannot.
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." else text
