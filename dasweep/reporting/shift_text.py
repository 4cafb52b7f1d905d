"""A `ShiftSummary` in sentences, for the terminal and the report."""

import textwrap
from collections.abc import Iterator

from dasweep.reporting.formatting import format_count, wrap_text
from dasweep.storage.shift_summary import Frequency, NewCategories, OutOfRange, ShiftSummary

MAX_TERMINAL_ITEMS = 3
MAX_TERMINAL_WORDS = 4
MAX_LABEL_LENGTH = 40


def format_shift(shift: ShiftSummary) -> str:
    """Return the largest differences in `shift` as a few lines for a terminal."""
    lines = [
        f"{column.column}: {_describe_frequency(column.largest_change)}"
        for column in shift.columns[:MAX_TERMINAL_ITEMS]
    ]
    for text in shift.texts[:MAX_TERMINAL_ITEMS]:
        words = ", ".join(map(_describe_frequency, text.words[:MAX_TERMINAL_WORDS]))
        lines.append(f"{text.column}, words: {words}")
    heading = f"What shifted: {describe_shift_extent(shift)}"
    if lines:
        heading += " % of rows, source → target:"
    lines += describe_new_values(shift, MAX_TERMINAL_ITEMS)
    return "\n".join(wrap_text(line, "    ") for line in [heading, *(f"  {s}" for s in lines)])


def describe_shift_extent(shift: ShiftSummary) -> str:
    """Return a sentence that says how many of the columns in `shift` differ."""
    verb = "differs" if 1 in (shift.shifted_column_count, shift.column_count) else "differ"
    total = format_count(shift.column_count, "column")
    return f"{shift.shifted_column_count:,} of {total} {verb} significantly."


def describe_new_values(shift: ShiftSummary, max_count: int | None = None) -> Iterator[str]:
    """Yield a sentence each on the out-of-range values and new categories in `shift`.

    Each names at most `max_count` columns.
    """
    if shift.out_of_range:
        columns = "; ".join(map(_describe_out_of_range, shift.out_of_range[:max_count]))
        yield f"Target rows outside the source's range: {columns}."
    if shift.new_categories:
        columns = "; ".join(map(_describe_new_categories, shift.new_categories[:max_count]))
        yield f"Categories that the source lacks: {columns}."


def _format_fraction(fraction: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 - 1e-9 else f"{fraction:.0%}"


def _shorten_label(label: str) -> str:
    return textwrap.shorten(label, MAX_LABEL_LENGTH) if " " in label else label[:MAX_LABEL_LENGTH]


def _describe_frequency(frequency: Frequency) -> str:
    source, target = map(_format_fraction, (frequency.source, frequency.target))
    return f"{_shorten_label(frequency.label)} ({source} → {target})"


def _describe_out_of_range(values: OutOfRange) -> str:
    sides = {"below": values.below, "above": values.above}
    text = ", ".join(f"{_format_fraction(v)} {side}" for side, v in sides.items() if v)
    return f"{values.column} ({text})"


def _describe_new_categories(new: NewCategories) -> str:
    values = format_count(new.category_count, "value")
    text = f"{values}, in {_format_fraction(new.row_fraction)} of target rows"
    if new.examples:
        text += ": " + ", ".join(map(_shorten_label, new.examples))
        text += ", ..." if new.category_count > len(new.examples) else ""
    return f"{new.column} ({text})"
