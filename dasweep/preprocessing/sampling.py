"""The rows of a table from which its columns' types, categories and vocabulary are decided."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dasweep.data.table import Table

MAX_SAMPLE_ROWS = 20_000
MIN_SAMPLE_ROWS = 2000  # however many bytes they take
MAX_SAMPLE_BYTES = 32 * 2**20


class TableSample(NamedTuple):
    """Rows drawn evenly from a domain, in their order."""

    tables: list[Table]  # one for each file
    is_complete: bool  # whether these are all the rows


def sample_tables(chunks: Iterable[Table]) -> TableSample:
    """Return a seeded sample of the rows of `chunks`, in one pass and in bounded memory."""
    generator, fraction = np.random.default_rng(0), 1.0
    tables: list[Table] = []
    for chunk in chunks:
        table = chunk.select_rows(generator.random(len(chunk.cells)) < fraction)
        if tables and _is_same_file(tables[-1], table):
            previous = tables.pop()
            cells = pa.concat_tables([previous.cells, table.cells])
            table = Table(cells, table.origin, np.append(previous.row_numbers, table.row_numbers))
        tables.append(table)
        if _is_too_large(tables):
            fraction /= 2
            tables = [t.select_rows(generator.random(len(t.cells)) < 0.5) for t in tables]
    return TableSample([table for table in tables if len(table.cells)], fraction == 1)


def _is_same_file(first: Table, second: Table) -> bool:
    return first.origin.name == second.origin.name and first.cells.schema == second.cells.schema


def _is_too_large(tables: list[Table]) -> bool:
    row_count = sum(len(table.cells) for table in tables)
    if row_count <= MIN_SAMPLE_ROWS:
        return False
    byte_count = sum(table.cells.nbytes for table in tables)
    return row_count > MAX_SAMPLE_ROWS or byte_count > MAX_SAMPLE_BYTES
