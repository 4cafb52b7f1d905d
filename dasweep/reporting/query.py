"""`dasweep board`: the summary, or SQL over the tables of one or more runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from dasweep.errors import BadInput
from dasweep.identifiers import QUERIES
from dasweep.reporting.formatting import FORMATTERS, TextTable
from dasweep.reporting.summary_pivot import LABEL_FREE_COLUMNS, SummaryRows, build_pivots
from dasweep.reporting.summary_tables import build_estimate_table, format_summary
from dasweep.storage.parquet import read_table
from dasweep.storage.run_directory import RunDirectory

# Without these, DuckDB downloads an extension when a query names one.
OFFLINE_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def render_board(runs: Sequence[Path], sql: str | None, output_format: str) -> Iterator[str]:
    """Yield the paragraphs that `dasweep board` prints.

    Args:
        runs: Run directories.
        sql: A query or the name of a shipped one, or None for the summary.
        output_format: A key of `FORMATTERS`.
    """
    tables, format_table = read_tables(runs), FORMATTERS[output_format]
    if sql or "summary" not in tables:  # there is no summary until a task has finished
        yield format_table(run_query(tables, sql or "picks", full_precision=output_format == "csv"))
        return
    rows = _prefix_colliding_runs(tables["summary"].to_pylist())
    if output_format == "table":
        yield from format_summary(rows, with_p_values=True)
        return
    pivots, estimates = build_pivots(rows), build_estimate_table(rows)
    if output_format != "csv":
        pivot_tables = [pivot.build_table(with_p_values=True, with_bold=True) for pivot in pivots]
        yield from map(format_table, filter(None, [*pivot_tables, estimates]))
    elif estimates and all(pivot.column in LABEL_FREE_COLUMNS for pivot in pivots):
        yield format_table(estimates)
    elif pivots:  # a CSV file holds one table
        yield format_table(pivots[0].build_long_table())


def read_tables(runs: Sequence[Path]) -> dict[str, pa.Table]:
    """Return the `leaderboard` and `summary` tables of `runs`, each with a column `run`."""
    parts: dict[str, list[pa.Table]] = {}
    for path in dict.fromkeys(runs):
        run = RunDirectory(path)
        leaderboards = sorted(run.leaderboards.glob("*.parquet"))
        if not leaderboards:
            reason = "has no finished trial" if run.manifest.exists() else "is not a run directory"
            raise BadInput(f"{path} {reason}")
        for name, files in {"leaderboard": leaderboards, "summary": [run.summary]}.items():
            for table in map(read_table, (file for file in files if file.exists())):
                run_column = pa.repeat(str(path), len(table))
                parts.setdefault(name, []).append(table.add_column(0, "run", run_column))
    return {
        name: pa.concat_tables(tables, promote_options="permissive")
        for name, tables in parts.items()
    }


def run_query(tables: Mapping[str, pa.Table], sql: str, full_precision: bool = False) -> TextTable:
    """Run `sql`, a query or the name of a shipped one, on `tables`.

    Floats are rounded for display unless `full_precision` is set.
    """
    import duckdb  # the summary and the report have no use for it

    if sql.isidentifier() and sql not in QUERIES:
        raise BadInput(f"--sql '{sql}' is neither SQL nor one of: {', '.join(QUERIES)}")
    with duckdb.connect(config=OFFLINE_CONFIG) as database:
        for name, table in tables.items():
            database.register(name, table)
        try:
            result = database.execute(QUERIES[sql].read_text() if sql in QUERIES else sql)
            rows = result.fetchall()
        except duckdb.Error as error:
            message = " ".join(str(error).split("\n\n")[0].split())
            raise BadInput(f"{message} (The tables are {' and '.join(tables)}.)") from None
        header = [column[0] for column in result.description or ()]
    return TextTable(header, [[_format_cell(v, full_precision) for v in row] for row in rows])


def _prefix_colliding_runs(rows: SummaryRows) -> SummaryRows:
    """Runs with disjoint tasks, entries or seeds merge. Others are named by their directory."""
    if len({(row["task"], row["entry"], row["seed"]) for row in rows}) == len(rows):
        return rows
    return [{**row, "prefix": f"{row['run']}: "} for row in rows]


def _format_cell(value: Any, full_precision: bool) -> str:
    if isinstance(value, float) and not full_precision:
        if abs(value) >= 1:
            return f"{value:.6g}"
        return f"{value:.4f}" if abs(value) >= 1e-3 else f"{value:.2g}"
    return "" if value is None else str(value)
