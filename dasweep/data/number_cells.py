"""The syntax of numbers in table cells, under both decimal separators.

Nothing here chooses a separator: `preprocessing/number_format.py` does, for each column.
"""

import math
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_MAGNITUDE = 1e30  # larger values overflow float32 arithmetic, and count as missing
MAX_NUMBER_LENGTH = 60
UNFORMATTED_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
AMBIGUOUS_UNFORMATTED_PATTERN = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
CELL_PATTERN = re.compile(
    r"(?P<sign>[+-]?) ?(?P<prefix>[^\d .,+-]{1,4}\.?)? ?(?P<inner_sign>[+-]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?:[.,]-*)?(?P<exponent>[eE][+-]?\d+)?"
    r"(?P<trailing_sign>-?) ?(?P<suffix>[^\d .,+-][^\d ,+-]{0,11})?(?P<final_sign>-?)"
)
ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"([^\d()]*)\((.*)\)([^\d()]*)")
# By decimal separator. Groups have three digits, or two before the last in Indian notation.
DIGIT_PATTERNS = {
    decimal: re.compile(
        rf"(?P<integer>\d*|[1-9]\d{{0,2}}(?P<group>[{grouping}' ])\d{{3}}(?:(?P=group)\d{{3}})*"
        rf"|[1-9]\d?(?:{grouping}\d\d)+{grouping}\d{{3}})(?:[{decimal}](?P<fraction>\d+))?"
    )
    for decimal, grouping in ((".", ","), (",", r"\."))
}
# Typographic minus signs and apostrophes, Arabic separators, and invisible direction marks.
CHARACTER_EQUIVALENTS = str.maketrans("\u2212\u2013’ʼ٫٬٪", "--''.'%", "\u200e\u200f\u061c")
CURRENCY_ALIASES = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
CURRENCY_CODES = frozenset(
    ("aud", "brl", "cad", "chf", "cny", "czk", "dkk", "fr", "hkd", "huf", "kr", "krw", "kč", "mxn")
    + ("nok", "nzd", "pln", "rmb", "rp", "rs", "rub", "sek", "sgd", "zar", "zł")
)


class NumberCells(NamedTuple):
    """One column's cells as numbers. Each array has an element for each row."""

    point_values: np.ndarray  # with "." as the decimal separator; NaN where parsing fails
    comma_values: np.ndarray  # likewise with ","
    is_invalid: np.ndarray  # neither a number nor a missing value
    units: np.ndarray | None  # "" for a bare number; None if no cell has a unit
    invalid_count: int = 0
    point_count: int = 0  # cells that are numbers only with ".", such as 1.5 and 1,234,567
    comma_count: int = 0  # only with ","
    ambiguous_count: int = 0  # with both, and differently: 1.234 and 1,234

    @classmethod
    def from_values(cls, values: np.ndarray) -> NumberCells:
        """Wrap the `values` of a column whose type is numeric already."""
        values = np.where(abs(values) < MAX_MAGNITUDE, values, np.nan)
        return cls(values, values, np.zeros(len(values), bool), None)

    @property
    def is_ambiguous(self) -> np.ndarray:
        """For each row, whether the decimal separator changes its value."""
        return abs(self.point_values - self.comma_values) > 0

    def get_values(self, decimal: str) -> np.ndarray:
        """Return each cell's value, or NaN. `decimal` applies only to the ambiguous cells."""
        if decimal == "." and not self.comma_count:
            return self.point_values
        preferred, alternative = self.point_values, self.comma_values
        if decimal == ",":
            preferred, alternative = alternative, preferred
        return np.where(np.isnan(preferred), alternative, preferred)


def parse_number_cells(text: pa.Array, column_count: int) -> list[NumberCells]:
    """Parse `text`, the trimmed cells of `column_count` equally long columns, end to end.

    A missing value is "". Parsing many columns at once keeps wide tables fast.
    """
    is_unformatted = _match_pattern(text, UNFORMATTED_NUMBER_PATTERN)
    unformatted_text = text if is_unformatted.all() else pc.if_else(is_unformatted, text, None)
    point = unformatted_text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    lengths = pc.binary_length(text).to_numpy()
    point_indices = pc.find_substring(text, ".").to_numpy()
    comma = np.where(point_indices < 0, point, np.nan)
    indices = np.flatnonzero(is_unformatted & (point_indices == lengths - 4) & (point_indices > 0))
    indices = indices[_match_pattern(text.take(indices), AMBIGUOUS_UNFORMATTED_PATTERN)]
    comma[indices] = np.rint(point[indices] * 1000)

    units = np.full(len(text), "", object)
    has_unit = np.zeros(len(text), bool)
    indices = np.flatnonzero(~is_unformatted & (lengths > 0) & (lengths <= MAX_NUMBER_LENGTH))
    indices = indices[_match_pattern(text.take(indices), r"\p{Nd}")]
    if len(indices):
        encoded = text.take(indices).dictionary_encode()
        parsed = zip(*map(parse_number, encoded.dictionary.to_pylist()), strict=True)
        codes = encoded.indices.to_numpy()
        for output, values in zip((point, comma, units), parsed, strict=True):
            output[indices] = np.array(values, output.dtype)[codes]
        has_unit[indices] = units[indices] != ""

    is_invalid = (lengths > 0) & np.isnan(point) & np.isnan(comma)
    for values in (point, comma):
        values[abs(values) >= MAX_MAGNITUDE] = np.nan
    masks = (
        has_unit,
        is_invalid,
        np.isnan(comma) & ~np.isnan(point),
        np.isnan(point) & ~np.isnan(comma),
        abs(point - comma) > 0,
    )
    shape = column_count, len(text) // column_count
    counts = np.stack([mask.reshape(shape).sum(1) for mask in masks], 1).tolist()
    arrays = [array.reshape(shape) for array in (point, comma, is_invalid, units)]
    return [
        NumberCells(points, commas, invalid, cell_units if unit_count else None, *other_counts)
        for points, commas, invalid, cell_units, (unit_count, *other_counts) in zip(
            *arrays, counts, strict=True
        )
    ]


def parse_number(text: str) -> tuple[float, float, str]:
    """Return the value of `text` with a decimal point and with a decimal comma, and its unit.

    It reads what spreadsheets show, such as `(1.234,50 €)`. A failed parse gives NaN.
    """
    text = text.translate(CHARACTER_EQUIVALENTS)
    if negative := ACCOUNTING_NEGATIVE_PATTERN.fullmatch(text):
        text = "-" + "".join(negative.groups())
    match = CELL_PATTERN.fullmatch(text)
    if not match:
        return math.nan, math.nan, ""
    sign = "".join(match.group("sign", "inner_sign", "trailing_sign", "final_sign"))
    unit = (match["prefix"] or match["suffix"] or "").removesuffix(".")
    unit = CURRENCY_ALIASES.get(unit.casefold(), unit)
    if len(sign) > 1 or (match["prefix"] and (match["suffix"] or not is_symbol_unit(unit))):
        return math.nan, math.nan, ""
    values = []
    for pattern in DIGIT_PATTERNS.values():
        if parts := pattern.fullmatch(match["digits"]):
            integer = re.sub(r"\D", "", parts["integer"])
            values.append(
                float(f"{sign}{integer}.{parts['fraction'] or 0}{match['exponent'] or ''}")
            )
        else:
            values.append(math.nan)
    return values[0], values[1], unit


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency's symbol or code, such as `€`, `R$` or `CHF`."""
    has_symbol = bool(unit) and unicodedata.category(unit[-1]) == "Sc"
    is_multiple = unit[:-1] in ("k", "K", "m", "M")  # k€ and M$
    return (has_symbol and not is_multiple) or unit.casefold() in CURRENCY_CODES


def is_symbol_unit(unit: str) -> bool:
    """Return whether `unit` is a currency or `%`. Any other suffix may as well be a word."""
    return unit == "%" or is_currency(unit)


def _match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
