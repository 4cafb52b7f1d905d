"""One column of the summary as a pivot table: a row per task, a column per entry."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from dasweep.identifiers import CEILING, DELIVERED, ORACLE
from dasweep.reporting.formatting import TextTable, format_count

SummaryRow = Mapping[str, Any]  # of summary.parquet
SummaryRows = Sequence[SummaryRow]

METRIC_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
}
COLUMN_TITLES = {
    **{f"target_{metric}": f"Target {title}" for metric, title in METRIC_TITLES.items()},
    "score": "Label-free selection score (higher is better)",
    "source_accuracy": "Accuracy on held-out source rows",
}
LABEL_FREE_COLUMNS = ("score", "source_accuracy")
MIN_T_TEST_TASKS = 3


def get_metric(rows: SummaryRows) -> str:
    """Return the sweep's `metric` from the summary's `rows`. Format 1 has only accuracy."""
    return next((row["metric"] for row in rows if row.get("metric")), "accuracy")


def get_entry_name(row: SummaryRow) -> str:
    """Return the entry of `row` for display, after its `prefix` if runs are being compared."""
    return row.get("prefix", "") + row["entry"]


def uses_target_labels(row: SummaryRow) -> bool:
    """Return whether target labels trained or selected the model behind `row`."""
    is_refined = row["entry"] == DELIVERED and bool(row.get("target_label_count"))
    return is_refined or row["entry"] in (ORACLE, CEILING)


class SummaryPivot:
    """The values of `column` in the summary's `rows`: in percent, except for the score."""

    def __init__(self, rows: SummaryRows, column: str) -> None:
        self.column = column
        self.rows = [row for row in rows if row.get(column) is not None]
        self._scale, self._digits = (1, 4) if column == "score" else (100, 2)
        cells = pd.DataFrame(
            [(row["task"], row["seed"], get_entry_name(row), row[column]) for row in self.rows],
            columns=["task", "seed", "entry", "value"],
        )
        self.tasks: list[str] = list(cells.task.unique())
        self.entries: list[str] = list(cells.entry.unique())
        self.seed_count = cells.seed.nunique()
        self._values = cells.pivot(index=["task", "seed"], columns="entry", values="value")
        baselines = (row for row in self.rows if row.get("method") == "source_only")
        self.baseline = next(map(get_entry_name, baselines), None)
        self.supervised_entries = list(
            dict.fromkeys(get_entry_name(row) for row in self.rows if uses_target_labels(row))
        )

    def get_values(self, task: str | None, entry: str | None) -> pd.Series:
        """Return a value per seed for `task` and `entry`.

        If `task` is None, each is the mean over tasks, for the seeds that have every task.
        """
        if entry not in self.entries or task not in (None, *self.tasks):
            return pd.Series(dtype=float)
        values = self._scale * self._values[entry]
        if task is None:
            return values.unstack("task").mean(axis=1, skipna=False).dropna()
        return values.loc[task].dropna()

    def format_cell(self, task: str | None, entry: str) -> str:
        """Return the mean and standard deviation over seeds for `task` and `entry`."""
        values = self.get_values(task, entry)
        if values.empty:
            return "-"
        deviation = f" ± {values.std():.{self._digits}f}" if len(values) > 1 else ""
        return f"{values.mean():.{self._digits}f}{deviation}"

    def compute_p_value(self, entry: str) -> float | None:
        """Return the p-value of a paired t-test across tasks of `entry` against the baseline."""
        if not self.baseline or len(self.tasks) < MIN_T_TEST_TASKS:
            return None
        from scipy.stats import ttest_rel  # slow to import

        means = self._values.groupby("task").mean()
        gains = (means[entry] - means[self.baseline]).round(12)
        if gains.isna().any() or gains.nunique() == 1:
            return None
        return float(ttest_rel(means[entry], means[self.baseline]).pvalue)

    def describe_values(self) -> str:
        """Return the end of a caption: the rows and seeds behind the values, and label use."""
        text = ""
        row_counts = sorted({row["graded_rows"] for row in self.rows if row.get("graded_rows")})
        if row_counts and self.column not in LABEL_FREE_COLUMNS:
            start = f"{row_counts[0]:,} to " if len(row_counts) > 1 else ""
            text += f", on {start}{format_count(row_counts[-1], 'row')}"
            text += " per task" if len(self.tasks) > 1 else ""
        if self.seed_count > 1:
            text += f", ± the standard deviation over {self.seed_count} seeds"
        if self.supervised_entries:
            text += f". Only {' and '.join(self.supervised_entries)} used target labels"
        return f"{text}."

    def build_table(self, with_p_values: bool = False, with_bold: bool = False) -> TextTable:
        """Return the pivot table.

        `with_p_values` adds a row of t-tests. `with_bold` marks each row's best label-free entry.
        """
        tasks = self._list_row_tasks()
        rows = [
            [task or "mean", *(self.format_cell(task, entry) for entry in self.entries)]
            for task in tasks
        ]
        unit = "" if self.column == "score" else ", in %"
        caption = f"{COLUMN_TITLES[self.column]}{unit}{self.describe_values()}"
        bold_cells = []
        if with_bold:
            for row_index, task in enumerate(tasks):
                for entry in self._find_best_entries(task):
                    bold_cells.append((row_index, 1 + self.entries.index(entry)))
            caption += " Bold: the best label-free entry of each row."
        if with_p_values and self.baseline and len(self.tasks) >= MIN_T_TEST_TASKS:
            rows.append(["p", *(self._format_p_value(entry) or "-" for entry in self.entries)])
            caption += (
                f" p: two-sided paired t-test against {self.baseline}"
                f" across {len(self.tasks)} tasks."
            )
        return TextTable(["task", *self.entries], rows, caption, bold_cells)

    def build_long_table(self) -> TextTable:
        """Return a row for each cell of the pivot table, with each number in its own column."""
        rows = []
        for task in self._list_row_tasks():
            for entry in self.entries:
                if seed_count := len(self.get_values(task, entry)):
                    mean, _, deviation = self.format_cell(task, entry).partition(" ± ")
                    p_value = "" if task else self._format_p_value(entry)
                    rows.append([task or "mean", entry, mean, deviation, str(seed_count), p_value])
        name = self.column if self.column == "score" else f"{self.column}_percent"
        header = ["task", "entry", name, "sd_over_seeds", "seeds"]
        header.append("paired_t_p_against_source_only")
        if any(row.get("target_label_count") for row in self.rows):  # CSV has no caption to say so
            header.append("used_target_labels")
            rows = [[*row, str(row[1] in self.supervised_entries).lower()] for row in rows]
        return TextTable(header, rows)

    def _list_row_tasks(self) -> list[str | None]:
        """None stands for the mean over tasks."""
        return [*self.tasks, None] if len(self.tasks) > 1 else list(self.tasks)

    def _format_p_value(self, entry: str) -> str:
        p_value = self.compute_p_value(entry)
        return "" if p_value is None else f"{p_value:.2g}"

    def _find_best_entries(self, task: str | None) -> list[str]:
        """Entries that tie at the printed precision are all best."""
        entries = [entry for entry in self.entries if entry not in self.supervised_entries]
        means = pd.Series({e: self.get_values(task, e).mean() for e in entries}, dtype=float)
        means = means.round(self._digits)
        return list(means.index[means == means.max()])


def build_pivots(rows: SummaryRows) -> list[SummaryPivot]:
    """Pivot `rows` on the sweep's metric or, without target labels, on the label-free columns."""
    for column in (f"target_{get_metric(rows)}", "target_accuracy"):  # ROC AUC needs two classes
        if (pivot := SummaryPivot(rows, column)).tasks:
            return [pivot]
    pivots = (SummaryPivot(rows, column) for column in ("source_accuracy", "score"))
    return [pivot for pivot in pivots if pivot.tasks]
