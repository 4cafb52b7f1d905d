"""Rows of a table, with access to its columns by name: as they are, as text, or as numbers."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dasweep.data.number_cells import NumberCells, parse_number_cells
from dasweep.errors import BadInput

MAX_COLUMNS = 20_000
PARSE_BATCH_CELLS = 500_000
MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")
FULL_WIDTH_PATTERN = "^[ -~\uff01-\uff5e\u3000]*$"  # ASCII and its full-width forms


@dataclass(frozen=True, eq=False)
class TableOrigin:
    """The file or data frame that a table's chunks come from. They share one instance."""

    name: str  # for messages
    delimiter: str = ""  # empty unless the file is delimited text
    decimal: str | None = None  # the user's read option
    index_columns: frozenset[str] = frozenset()  # where pandas stored a data frame's index
    # By column, the decimal separator that an earlier chunk proved, or was assumed to have.
    proven_decimals: dict[str, str] = field(default_factory=dict)
    assumed_decimals: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Table:
    """The `cells` of some rows of `origin`. `row_numbers` are those that an editor shows."""

    cells: pa.Table
    origin: TableOrigin
    row_numbers: np.ndarray

    @cached_property
    def names(self) -> list[str]:
        """The column names, as the file spells them."""
        return self.cells.column_names

    def select_rows(self, mask: np.ndarray) -> Table:
        """Return the rows where `mask` is true."""
        if mask.all():
            return self
        return Table(self.cells.filter(mask), self.origin, self.row_numbers[mask])

    def has_column(self, name: str) -> bool:
        """Return whether a column matches `name`."""
        return normalize_column_name(name) in self._column_indices

    def get_column(self, name: str) -> pa.ChunkedArray:
        """Return the column that matches `name`, or raise `BadInput`."""
        indices = self._column_indices.get(normalize_column_name(name), [])
        if len(indices) > 1:
            indices = [index for index in indices if self.names[index] == name] or indices
        if len(indices) != 1:
            error = "has more than one column" if indices else "lacks the column"
            hint = "" if indices else ". If no row names the columns, give --header"
            raise BadInput(
                f"{self.origin}: {error} '{name}'. It has {format_name_list(self.names)}{hint}"
            )
        return self.cells.column(indices[0])

    def read_text(self, name: str) -> pa.Array:
        """Return the column `name` as trimmed, normalized text, with "" for a missing value."""
        return _normalize_text(cast_to_text(self.get_column(name)).combine_chunks())

    def parse_numbers(self, names: Sequence[str]) -> list[NumberCells]:
        """Return the columns `names` as numbers. Each column is parsed once."""
        parsed, text_columns = self._number_cells, {}
        for name in names:
            if name in parsed:
                continue
            column = self.get_column(name)
            if pa.types.is_decimal(column.type):
                column = column.cast(pa.string()).cast(pa.float64())
            if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
                parsed[name] = NumberCells.from_values(column.to_numpy().astype(np.float64))
            else:
                text_columns[name] = cast_to_text(column)
        batch_size = PARSE_BATCH_CELLS // (len(self.cells) + 1) + 1
        for batch in itertools.batched(text_columns, batch_size):
            arrays = [array for name in batch for array in text_columns[name].chunks]
            text = _normalize_text(pa.chunked_array(arrays, pa.large_string()).combine_chunks())
            parsed.update(zip(batch, parse_number_cells(text, len(batch)), strict=True))
        return [parsed[name] for name in names]

    def parse_number_column(self, name: str) -> NumberCells:
        """Return the column `name` as numbers."""
        return self._number_cells.get(name) or self.parse_numbers([name])[0]

    def describe_cell(self, name: str, row_index: int) -> str:
        """Return the file, row, column and value of the cell of column `name` at `row_index`."""
        value = str(self.get_column(name)[row_index].as_py())[:40]
        return f"{self.origin}: row {self.row_numbers[row_index]}, column {name!r}: {value!r}"

    @cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(normalize_column_name(name), []).append(index)
        return indices

    @cached_property
    def _number_cells(self) -> dict[str, NumberCells]:
        return {}


@functools.lru_cache(maxsize=2 * MAX_COLUMNS)
def normalize_column_name(name: str) -> str:
    """Return the key by which `name` matches a column: letter case and spacing do not count."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def format_name_list(names: Sequence[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `names`, quoted, and the number of the others."""
    text = ", ".join(repr(str(name)[:30]) for name in names[:max_count])
    return text + (f" and {len(names) - max_count:,} more" if names[max_count:] else "")


def cast_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as strings. Python formats the types that Arrow cannot, such as UUIDs."""
    if column.type == pa.large_string():
        return column
    if not isinstance(column.type, pa.BaseExtensionType):
        try:
            return column.cast(pa.large_string())
        except pa.ArrowException:
            pass
    values = [None if value is None else str(value) for value in column.to_pylist()]
    return pa.chunked_array([values], pa.large_string())


def _normalize_text(text: pa.Array) -> pa.Array:
    text = text.fill_null("")
    is_unicode = pc.invert(pc.string_is_ascii(text))
    if is_unicode.true_count:
        cells = text.filter(is_unicode)
        is_full_width = pc.match_substring_regex(cells, FULL_WIDTH_PATTERN)
        # NFKC on every cell would turn 10² into 102.
        narrow_cells = pc.utf8_normalize(cells.filter(is_full_width), "NFKC")
        cells = pc.replace_with_mask(pc.utf8_normalize(cells, "NFC"), is_full_width, narrow_cells)
        cells = pc.replace_substring_regex(cells, r"[^\P{Zs} ]", " ")
        text = pc.replace_with_mask(text, is_unicode, cells)
    text = pc.utf8_trim_whitespace(text)
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING_VALUES))
    return pc.if_else(is_missing, "", text) if is_missing.true_count else text
