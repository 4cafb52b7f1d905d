"""A table of text, and its output formats."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from dasweep.storage.io import escape_spreadsheet_formula

TERMINAL_WIDTH = 100
MAX_UNWRAPPED_WIDTH = 40  # a wider text column wraps if its table is too wide
COLUMN_GAP = 2
NUMBER = r"[-+<]?[\d.,]*(e[-+]?\d+)?"
NUMERIC_CELL = re.compile(rf"{NUMBER}( (±|to) {NUMBER}| \({NUMBER}%\))?")
# Pandas' own escape covers cells but not captions, and leaves <, > and | to print as ¡, ¿ and —.
LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "->": r"$\to$",
    "\n": " ",
}


@dataclass(frozen=True)
class TextTable:
    """`rows` of formatted cells. `bold_cells` holds (row index, column index) pairs."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    bold_cells: Collection[tuple[int, int]] = ()

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether all its cells are numbers."""
        indices = range(len(self.header))
        return [all(NUMERIC_CELL.fullmatch(row[i]) for row in self.rows) for i in indices]


def format_percent(fraction: float | None, digits: int = 2) -> str:
    """Return `fraction` in percent, with `digits` decimals and no % sign, or "-" if missing."""
    return "-" if fraction is None or pd.isna(fraction) else f"{100 * fraction:.{digits}f}"


def format_interval(low: float | None, high: float | None) -> str:
    """Return the interval from the fraction `low` to `high` in percent, or "-" if missing."""
    return "-" if pd.isna(low) else f"{format_percent(low, 1)} to {format_percent(high, 1)}"


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def wrap_text(text: str, indent: str = "") -> str:
    """Wrap `text` at the terminal width, and start continuation lines with `indent`."""
    wrapper = textwrap.TextWrapper(
        TERMINAL_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, text.split("\n")))


def format_terminal(table: TextTable) -> str:
    """Return `table` as plain text within the terminal width. No cell is truncated."""
    if any("\n" in cell for row in table.rows for cell in row):
        blocks = [_format_record(table.header, row) for row in table.rows]
    else:
        blocks = [_format_columns(table, indices) for indices in _split_columns(table)]
    caption = f"{wrap_text(table.caption)}\n" if table.caption else ""
    return caption + "\n\n".join(blocks)


def format_markdown(table: TextTable) -> str:
    """Return `table` in GitHub Flavored Markdown."""
    rule = ["---:" if is_numeric else "---" for is_numeric in table.numeric_columns]
    rows = _escape_cells(table, _escape_markdown, "**{}**")
    lines = [map(_escape_markdown, table.header), rule, *rows]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"{body}\n\n{_escape_markdown(table.caption)}".rstrip()


def format_latex(table: TextTable) -> str:
    """Return `table` as a LaTeX table environment, for the booktabs package."""
    cells = pd.DataFrame(
        _escape_cells(table, _escape_latex, r"\textbf{{{}}}"),
        columns=[_escape_latex(name) for name in table.header],
    )
    body = cells.style.hide().to_latex(
        column_format="".join("r" if is_numeric else "l" for is_numeric in table.numeric_columns),
        caption=_escape_latex(table.caption) or None,
        environment="table",
        position_float="centering",
        hrules=True,
    )
    return f"% Requires \\usepackage{{booktabs}}\n{body.rstrip()}"


def format_csv(table: TextTable) -> str:
    """Return `table` as CSV in which no cell runs as a spreadsheet formula."""
    output = io.StringIO()
    rows = (map(escape_spreadsheet_formula, row) for row in [table.header, *table.rows])
    csv.writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue().removesuffix("\n")


FORMATTERS: dict[str, Callable[[TextTable], str]] = {
    "table": format_terminal,
    "markdown": format_markdown,
    "latex": format_latex,
    "csv": format_csv,
}


def _format_record(header: Sequence[str], row: Sequence[str]) -> str:
    """One field per line, so that a multi-line cell such as a traceback keeps its lines."""
    fields = (
        f"{name}:\n{textwrap.indent(cell.rstrip(), '  ')}" if "\n" in cell else f"{name}: {cell}"
        for name, cell in zip(header, row, strict=True)
    )
    return "\n".join(fields)


def _measure_column(table: TextTable, index: int) -> int:
    return max(cell_len(row[index]) for row in [table.header, *table.rows])


def _split_columns(table: TextTable) -> Iterator[list[int]]:
    """Yield blocks of column indices that fit the terminal.

    Each block repeats the first column whose cells identify the rows.
    """
    indices = range(len(table.header))
    widths = [min(_measure_column(table, index), MAX_UNWRAPPED_WIDTH) for index in indices]
    key_indices = (i for i in indices if len({row[i] for row in table.rows}) == len(table.rows))
    key_index = next(key_indices, 0)
    block: list[int] = []
    for index, width in enumerate(widths):
        if sum(widths[i] + COLUMN_GAP for i in block) + width > TERMINAL_WIDTH:
            yield block
            block = [key_index] if key_index != index else []
        if index not in block:
            block.append(index)
    yield block


def _format_columns(table: TextTable, indices: Sequence[int]) -> str:
    block = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    numeric_columns = table.numeric_columns
    for index in indices:
        block.add_column(
            table.header[index],
            justify="right" if numeric_columns[index] else "left",
            no_wrap=_measure_column(table, index) <= MAX_UNWRAPPED_WIDTH,
            overflow="fold",
        )
    for row in table.rows:
        block.add_row(*(row[index] for index in indices))
    output = io.StringIO()
    console = Console(
        file=output,
        markup=False,
        emoji=False,
        width=TERMINAL_WIDTH,
        color_system=None,
        force_jupyter=False,
    )
    console.print(block)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _escape_cells(
    table: TextTable, escape: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    cells = [[escape(cell) for cell in row] for row in table.rows]
    for row_index, column_index in table.bold_cells:
        cells[row_index][column_index] = bold_template.format(cells[row_index][column_index])
    return cells


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<|&~$]", r"\\\g<0>", text).replace("->", " → ").replace("\n", " ")


def _escape_latex(text: str) -> str:
    pattern = "|".join(map(re.escape, LATEX_ESCAPES))
    return re.sub(pattern, lambda match: LATEX_ESCAPES[match[0]], text)
