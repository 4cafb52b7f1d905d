"""A numeric column's format: decided once, from that column alone, and then applied strictly.

A cell such as 1.5 or 1.234,5 has one reading, whatever the file. Only a cell such as 1.234 needs
a decimal separator to be chosen. If it stays ambiguous, the cell is rejected.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dasweep.data.labels import BOOLEAN_VALUES, SPREADSHEET_ERRORS
from dasweep.data.number_cells import NumberCells, is_currency, is_symbol_unit
from dasweep.data.table import Table
from dasweep.errors import BadInput

# In a numeric column these are missing values too. In a categorical one they are categories.
MISSING_NUMBERS = frozenset(
    ("unknown", "missing", "n.a.", "<na>", "#na", "nil", "\\n", ".", "--", "\u2013", "\u2014")
    + ("inf", "+inf", "-inf", "infinity", "-infinity", *SPREADSHEET_ERRORS)
)
# Fewer proving cells for each ambiguous one may be typing errors. Three random decimals, written
# without trailing zeros, give 0.11.
MIN_PROOF_RATIO = 0.05
OTHER_SEPARATOR = {".": ",", ",": "."}


@dataclass(frozen=True)
class NumberFormat:
    """How a column writes its numbers. The defaults stand for a format that is not known yet."""

    decimals: dict[str, str] = field(default_factory=dict)  # the separator, by the file's delimiter
    has_fractions: bool | None = None
    has_grouping: bool = False
    unit: str | None = None  # "" for bare numbers
    is_binary: bool = False  # only 0 and 1, so True and yes are 1
    missing_values: list[str] = field(default_factory=list)  # the source's other words

    def read(self, table: Table, name: str, cells: NumberCells) -> np.ndarray:
        """Return `cells`, the column `name` of `table`, as floats with NaN for a missing value.

        Raises `BadInput` with the first cell that does not fit this format.
        """
        decimal = self.resolve_decimal(table, name, cells)
        if decimal is None:
            row_index = int(cells.is_ambiguous.argmax())
            raise BadInput(
                f"{table.describe_cell(name, row_index)} can be read in two ways, as "
                f"{cells.point_values[row_index]:g} or {cells.comma_values[row_index]:g}. "
                "Give the decimal setting, '.' or ',', and use one separator in the column"
            )
        values = cells.get_values(decimal)
        if cells.units is not None or self.unit == "%":
            self._validate_units(table, name, cells, values)
        return self._read_words(table, name, cells, values) if cells.invalid_count else values

    def resolve_decimal(self, table: Table, name: str, cells: NumberCells) -> str | None:
        """Return the decimal separator for `cells`, the column `name` of `table`.

        In order: what the column's cells imply, the user's option, and this format. Returns
        None if there are ambiguous cells and none of those resolves them.
        """
        origin = table.origin
        if proven := self._find_proven_decimal(table, cells):
            if origin.assumed_decimals.get(name, proven) != proven:
                values = cells.comma_values if proven == "." else cells.point_values
                row_index = int((np.isnan(values) & ~np.isnan(cells.get_values(proven))).argmax())
                raise BadInput(
                    f"{table.describe_cell(name, row_index)} has another decimal separator than "
                    "the rows above seemed to. Give the decimal setting: '.' or ','"
                )
            origin.proven_decimals[name] = proven
            return proven
        if not cells.ambiguous_count:
            return "."
        if origin.decimal:
            counts = {".": cells.point_count, ",": cells.comma_count}
            is_contradicted = counts[OTHER_SEPARATOR[origin.decimal]] > counts[origin.decimal]
            return None if is_contradicted else origin.decimal
        if cells.point_count or cells.comma_count:
            return None
        if name in origin.proven_decimals:
            return origin.proven_decimals[name]
        if assumed := self._assume_decimal(table, name, cells):
            origin.assumed_decimals[name] = assumed
        return assumed

    def _find_proven_decimal(self, table: Table, cells: NumberCells) -> str | None:
        if bool(cells.point_count) == bool(cells.comma_count):
            return None
        origin = table.origin
        decimal = "." if cells.point_count else ","
        proof_count = cells.point_count + cells.comma_count
        if origin.decimal:
            is_proven = decimal == origin.decimal or proof_count >= cells.ambiguous_count
        else:
            expected = _get_conventional_decimal(table), self.decimals.get(origin.delimiter)
            is_proven = (
                decimal in expected or proof_count >= MIN_PROOF_RATIO * cells.ambiguous_count
            )
        return decimal if is_proven else None

    def _assume_decimal(self, table: Table, name: str, cells: NumberCells) -> str | None:
        """Decide for a column in which every cell with a separator is ambiguous."""
        # The decimal reading of 1.234 is the smaller one.
        is_point = abs(cells.point_values) < abs(cells.comma_values)
        is_comma = abs(cells.point_values) > abs(cells.comma_values)
        stored = self.decimals.get(table.origin.delimiter)
        if is_point.any() and is_comma.any():
            return stored if self.has_grouping else None
        separator = "." if is_point.any() else ","
        conventional = _get_conventional_decimal(table)
        suggests_grouping = _suggests_grouping(cells)
        if stored and (self.has_grouping or (stored == separator and not suggests_grouping)):
            return stored
        if suggests_grouping or self.has_fractions is False:
            decimal = OTHER_SEPARATOR[separator]
        elif self.has_fractions and not self.has_grouping:
            decimal = separator
        elif self.has_fractions:
            decimal = next(iter(self.decimals.values()), ".")
        elif separator == "." or table.origin.delimiter in ("", ","):
            decimal = "."
        else:
            return None
        return decimal if decimal == conventional else None

    def _validate_units(
        self, table: Table, name: str, cells: NumberCells, values: np.ndarray
    ) -> None:
        units = np.full(len(values), "", object) if cells.units is None else cells.units
        has_value = abs(values) > 0  # zero is the same in most units
        expected = self.unit
        for unit in dict.fromkeys(units[has_value]):
            if expected is None:
                is_accepted = not unit or is_symbol_unit(unit)
            elif not expected and is_currency(unit):  # the source omits its currency
                expected, is_accepted = unit, True
            else:
                is_accepted = unit == expected or (not unit and expected != "%")
            if not is_accepted:
                row_index = int((has_value & (units == unit)).argmax())
                expectation = f"in {expected!r}" if expected else "without a unit"
                raise BadInput(
                    f"{table.describe_cell(name, row_index)} has another unit than the column, "
                    f"whose numbers are {expectation}. Write them in one unit"
                )

    def _read_words(
        self, table: Table, name: str, cells: NumberCells, values: np.ndarray
    ) -> np.ndarray:
        values, missing_values = values.copy(), MISSING_NUMBERS.union(self.missing_values)
        row_indices = np.flatnonzero(cells.is_invalid).tolist()
        for row_index, word in zip(row_indices, list_invalid_cells(table, name), strict=True):
            if self.is_binary and word in BOOLEAN_VALUES:
                values[row_index] = BOOLEAN_VALUES[word]
            elif word not in missing_values:
                raise BadInput(
                    f"{table.describe_cell(name, row_index)} is not a number. Correct it, list it "
                    f"in the missing setting, or train with input.columns.{name}=category"
                )
        return values


def fit_number_format(
    source: Sequence[Table], target: Sequence[Table], name: str, is_declared: bool
) -> tuple[NumberFormat, np.ndarray]:
    """Return the format of the column `name`, and its values in `source`.

    `source` decides. `target` only adds the decimal separator of its own type of file.
    `is_declared` says whether the user gave the column's type.
    """
    columns = [(table, table.parse_number_column(name)) for table in source]
    number_format = NumberFormat(unit=_select_unit([cells for _, cells in columns]))
    number_format = add_missing_values(number_format, source, name, is_declared)
    values = np.concatenate([number_format.read(table, name, cells) for table, cells in columns])
    has_fractions = bool((values % 1 > 0).any())
    is_binary = not has_fractions and not ((values < 0) | (values > 1)).any()
    source_format = replace(number_format, has_fractions=has_fractions, is_binary=is_binary)
    if is_binary and any(cells.invalid_count for _, cells in columns):
        values = np.concatenate(
            [source_format.read(table, name, cells) for table, cells in columns]
        )

    decimals: dict[str, str] = {}
    has_grouping = False
    for tables, known_format in ((source, number_format), (target, source_format)):
        for table in tables:
            cells = table.parse_number_column(name)
            decimal = table.origin.decimal
            if cells.point_count or cells.comma_count or cells.ambiguous_count:
                decimal = known_format.resolve_decimal(table, name, cells)
            if decimal:
                decimals.setdefault(table.origin.delimiter, decimal)
                has_grouping |= bool(table.origin.decimal) or _has_grouping(
                    cells, table, name, decimal
                )
    return replace(source_format, decimals=decimals, has_grouping=has_grouping), values


def add_missing_values(
    number_format: NumberFormat, source: Iterable[Table], name: str, is_declared: bool
) -> NumberFormat:
    """Return `number_format` with the words of the column `name` in `source` as missing values.

    A cell with digits may be a mistyped number, so it is added only if the type `is_declared`.
    """
    words = {word for table in source for word in list_invalid_cells(table, name)}
    if not is_declared:
        words = {word for word in words if not re.search(r"\d", word)}
    if not words:
        return number_format
    return replace(number_format, missing_values=sorted(words.union(number_format.missing_values)))


def list_invalid_cells(table: Table, name: str) -> list[str]:
    """Return, in lower case, the cells of the column `name` of `table` that are not numbers."""
    cells = table.parse_number_column(name)
    if not cells.invalid_count:
        return []
    return [cell.lower() for cell in table.read_text(name).filter(cells.is_invalid).to_pylist()]


def count_units(columns: Iterable[NumberCells]) -> Counter[str]:
    """Return how many of the numbers in `columns` have each unit. A bare number's is empty."""
    counts = Counter[str]()
    for cells in columns:
        is_number = ~np.isnan(cells.get_values("."))
        counts.update([""] * is_number.sum() if cells.units is None else cells.units[is_number])
    return counts


def _select_unit(columns: list[NumberCells]) -> str:
    """Return the most frequent currency, since amounts often omit it, or else unit."""
    if all(cells.units is None for cells in columns):
        return ""
    units = [unit for unit, _ in count_units(columns).most_common()]
    return next(filter(is_currency, units), units[0] if units else "")


def _get_conventional_decimal(table: Table) -> str:
    """Spreadsheets delimit with semicolons where the decimal separator is a comma."""
    return "," if table.origin.delimiter == ";" else "."


def _suggests_grouping(cells: NumberCells) -> bool:
    """Whether cells such as 950 and 1.250 occur together. As decimals they would be 950.000 and
    1.250, or 950 and 1.25.
    """
    integers = abs(cells.point_values[cells.point_values == cells.comma_values])
    grouped_values = np.maximum(abs(cells.point_values), abs(cells.comma_values))
    has_trailing_zero = (grouped_values[cells.is_ambiguous] % 10 == 0).any()
    if not len(integers) or integers.max() >= 1000:
        return False
    return bool(integers.max() >= 100 or (has_trailing_zero and integers.max() > 0))


def _has_grouping(cells: NumberCells, table: Table, name: str, decimal: str) -> bool:
    is_large = abs(cells.get_values(decimal)) >= 1000
    if not is_large.any():
        return False
    cell = table.get_column(name)[int(is_large.argmax())].as_py()
    return OTHER_SEPARATOR[decimal] in str(cell)
