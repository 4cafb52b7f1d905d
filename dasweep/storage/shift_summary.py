"""The stored comparison of a task's source and target inputs. It holds aggregates only."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Frequency:
    """The fraction of each domain's rows that has a value, a range of values or a word."""

    label: str
    source: float
    target: float


@dataclass(frozen=True)
class ColumnShift:
    """A column's distribution in both domains."""

    column: str
    distance: float  # total variation
    bins: list[Frequency]
    largest_change: Frequency


@dataclass(frozen=True)
class WordShift:
    """The words of a text column that changed most in document frequency, largest change first."""

    column: str
    words: list[Frequency]


@dataclass(frozen=True)
class OutOfRange:
    """The fractions of target rows below and above a column's range in the source."""

    column: str
    below: float
    above: float


@dataclass(frozen=True)
class NewCategories:
    """A column's categories that occur only in the target."""

    column: str
    category_count: int
    row_fraction: float
    examples: list[str]


@dataclass(frozen=True)
class ShiftSummary:
    """Each list is sorted with the largest shift first, and truncated."""

    column_count: int  # compared
    shifted_column_count: int
    columns: list[ColumnShift]
    texts: list[WordShift]
    out_of_range: list[OutOfRange]
    new_categories: list[NewCategories]
