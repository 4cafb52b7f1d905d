"""Deciding each column's type, from a sample of that column in the source."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from dasweep.data.number_cells import NumberCells, is_symbol_unit
from dasweep.data.table import Table, cast_to_text, normalize_column_name
from dasweep.preprocessing.categories import MAX_CATEGORIES, count_categories, read_categories
from dasweep.preprocessing.number_format import NumberFormat, count_units, list_invalid_cells
from dasweep.preprocessing.words import TOKEN_PATTERN

MIN_TYPE_FRACTION = 0.8  # of a column's values that must be numbers, or dates
MAX_MISSING_SPELLINGS = 3  # a column of many numbers and this few words is numeric
MIN_ID_ROWS = 20
MIN_COPY_ROWS = 20  # in fewer rows, a feature may equal the label by chance
# Independent draws from a range are all distinct with probability exp(-expected collisions).
MIN_EXPECTED_COLLISIONS = 3
INDEX_NAME_PATTERN = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")
ID_NAME_PATTERN = re.compile(
    r"(^|_)(id|uuid)(_|$)|(^|_)(idx|key|no|nr)\.?$|^(row|index)(_(index|num|number))?$|^unnamed"
)
ORDER_NAME_PATTERN = re.compile(r"time|date|(^|_)(ts|at|epoch|seq|index|number|num)$")
MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
DATE_PATTERN = re.compile(
    r"([a-z]+day,? |[a-z]{3},? )?"
    rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?(st|nd|rd|th|\.)?[ -]{MONTH},?[ -]\d{{2,4}}"
    rf"|{MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})([ t,]+\d\d?:\d\d.{{0,20}})?"
)


def infer_column_types(source: Sequence[Table], declared: Mapping[str, str]) -> dict[str, str]:
    """Return, for each column of `source`: number, category, text, or the reason to ignore it.

    `declared` holds the types that the user gave, by column.
    """
    for name in declared:
        source[0].get_column(name)  # must exist
    declared = {normalize_column_name(name): value for name, value in declared.items()}
    column_types = {
        name: declared.get(normalize_column_name(name)) or _get_structural_reason(source[0], name)
        for name in source[0].names
    }
    names = [name for name, value in column_types.items() if value in (None, "number")]
    for table in source:
        table.parse_numbers(names)  # all at once, which is far faster
    return {name: value or _infer_type(source, name) for name, value in column_types.items()}


def find_label_copies(table: Table, labels: pa.Array) -> list[str]:
    """Return the columns of `table` that equal `labels` in every row."""
    label_text = cast_to_text(pa.chunked_array([labels]))
    if len(labels) < MIN_COPY_ROWS or len(label_text.unique()) < 2:
        return []
    first_label = label_text[0].as_py().lower()
    return [
        name
        for name, column in zip(table.names, table.cells.columns, strict=True)
        if str(column[0].as_py()).lower() == first_label and cast_to_text(column).equals(label_text)
    ]


def _get_structural_reason(table: Table, name: str) -> str | None:
    if not name:
        return "no name"
    if name in table.origin.index_columns or INDEX_NAME_PATTERN.fullmatch(name):
        return "a row index"
    data_type = table.get_column(name).type
    data_type = getattr(data_type, "storage_type", data_type)
    is_binary = data_type in (pa.binary(), pa.large_binary(), pa.binary_view())
    if is_binary or pa.types.is_fixed_size_binary(data_type) or pa.types.is_nested(data_type):
        return "not a plain value"
    return None


def _infer_type(source: Sequence[Table], name: str) -> str:
    columns = [(table, table.parse_number_column(name)) for table in source]
    values = np.concatenate([_read_bare_values(table, name, cells) for table, cells in columns])
    numbers = values[~np.isnan(values)]
    if any(cells.invalid_count or cells.units is not None for _, cells in columns):
        counts = count_categories(source, name)
        del counts[""]
        value_count, is_uniform = counts.total(), len(counts) == 1
    else:
        counts = Counter()
        value_count = len(numbers)
        is_uniform = bool(value_count) and numbers.min() == numbers.max()
    if not value_count or (is_uniform and value_count == len(values)):
        return "constant"
    if len(numbers) > MIN_TYPE_FRACTION * value_count:
        return _infer_numeric_type(name, numbers)
    is_varied = len(counts) > max(10, min(value_count / 2, MAX_CATEGORIES))
    if is_varied and _is_annotated_number(source, name, value_count):
        return "number"
    return _infer_text_type(source, name, is_varied, len(counts))


def _read_bare_values(table: Table, name: str, cells: NumberCells) -> np.ndarray:
    """Return the values, with NaN too where a word follows the number, as in 2nd or 36 months."""
    values = cells.get_values(NumberFormat().resolve_decimal(table, name, cells) or ".")
    if cells.units is None:
        return values
    words = [unit for unit in set(cells.units) if unit and not is_symbol_unit(unit)]
    return np.where(np.isin(cells.units, words), np.nan, values)


def _infer_numeric_type(name: str, numbers: np.ndarray) -> str:
    if (numbers % 1).any():
        return "number"
    distinct_count = len(np.unique(numbers))
    key = normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    if ID_NAME_PATTERN.search(key) and distinct_count > len(numbers) / 2:
        return "an id"
    if distinct_count == len(numbers) > MIN_ID_ROWS and _is_counter(key, numbers):
        return "an id"
    return "category" if re.search(r"(^|_)id$", normalize_column_name(name)) else "number"


def _is_counter(key: str, numbers: np.ndarray) -> bool:
    """Whether distinct integers number the rows. Being sorted is not enough: amounts are too."""
    span = np.ptp(numbers)
    if span < 1.5 * len(numbers):
        return True
    steps = np.diff(numbers)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    is_too_dense = len(numbers) ** 2 / (2 * span) > MIN_EXPECTED_COLLISIONS
    return bool(is_too_dense or np.ptp(steps) == 0 or ORDER_NAME_PATTERN.search(key))


def _is_annotated_number(source: Sequence[Table], name: str, value_count: int) -> bool:
    """Whether the column is numbers with one unit (12.5 kg), or with a few words (unknown)."""
    units = count_units(table.parse_number_column(name) for table in source)
    if len(units.keys() - {""}) > 1 or not units:
        return False
    words = {word for table in source for word in list_invalid_cells(table, name)}
    return len(words) <= MAX_MISSING_SPELLINGS or units.total() > MIN_TYPE_FRACTION * value_count


def _infer_text_type(
    source: Sequence[Table], name: str, is_varied: bool, distinct_count: int
) -> str:
    cells = [cell for table in source for cell in read_categories(table, name).to_pylist() if cell]
    examples = cells[:: len(cells) // 1000 + 1]
    date_count = sum(bool(DATE_PATTERN.fullmatch(cell)) for cell in examples)
    is_temporal = pa.types.is_temporal(source[0].get_column(name).type)
    if is_temporal or date_count > MIN_TYPE_FRACTION * len(examples):
        return "a date"
    mean_token_count = np.mean([_count_tokens(cell) for cell in examples])
    if mean_token_count >= 6 or (is_varied and mean_token_count >= 1.5):
        return "text"
    return "an id" if is_varied and distinct_count > len(cells) / 2 else "category"


def _count_tokens(cell: str) -> int:
    """A code such as A-17 counts as one token."""
    return len(TOKEN_PATTERN.findall(cell)) if " " in cell or not cell.isascii() else 1
