"""The tables and notes of the summary, for the terminal, the board and the report."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from dasweep.evaluation.metrics import METRIC_NAMES, compute_wilson_interval
from dasweep.evaluation.result import Evaluation, build_metric_frame
from dasweep.identifiers import DELIVERED
from dasweep.reporting.formatting import (
    TextTable,
    format_count,
    format_interval,
    format_percent,
    format_terminal,
    wrap_text,
)
from dasweep.reporting.summary_pivot import (
    LABEL_FREE_COLUMNS,
    METRIC_TITLES,
    SummaryPivot,
    SummaryRow,
    SummaryRows,
    build_pivots,
    get_entry_name,
    get_metric,
)
from dasweep.reporting.table_columns import ESTIMATE_COLUMNS

MAX_TERMINAL_CLASSES = 12


def format_summary(rows: SummaryRows, with_p_values: bool = False) -> Iterator[str]:
    """Yield the summary's `rows` as paragraphs for a terminal.

    `with_p_values` adds t-tests to a table of several tasks.
    """
    exported = list_exported_rows(rows)
    estimates = [(row, text) for row in exported if (text := describe_estimate(row))]
    if len(exported) == 1 and len({row["task"] for row in rows}) == 1:
        tables = [build_class_table(exported[0], MAX_TERMINAL_CLASSES)]
        if exported[0]["graded_rows"] or not estimates:  # estimates supersede label-free scores
            tables.insert(0, build_entry_table(rows))
    else:
        tables = [pivot.build_table(with_p_values) for pivot in build_pivots(rows)]
        tables.append(build_delivered_table(rows))
    warnings = [(row, text) for row in exported for text in list_warnings(row)]
    paragraphs = [
        _format_notes(estimates, with_task=len(exported) > 1),
        *map(format_terminal, filter(None, [*tables, build_verdict_table(rows)])),
        _format_notes(warnings, with_task=len(exported) > 1),
    ]
    yield from filter(None, paragraphs)


def list_exported_rows(rows: SummaryRows) -> list[SummaryRow]:
    """Return each task's `delivered` row among `rows` for the first seed, whose model is saved."""
    exported: dict[str, SummaryRow] = {}
    for row in rows:
        if row["entry"] == DELIVERED:
            exported.setdefault(_get_task_name(row), row)
    return list(exported.values())


def build_entry_table(rows: SummaryRows) -> TextTable | None:
    """Return one task's `rows` with a line per entry and a column per metric."""
    metrics = sorted(METRIC_NAMES, key=lambda metric: metric != get_metric(rows))
    pivots = [SummaryPivot(rows, f"target_{metric}") for metric in metrics]
    pivots = [pivot for pivot in pivots if pivot.tasks]
    if not pivots:
        return _build_label_free_table(rows)
    metrics = [pivot.column.removeprefix("target_") for pivot in pivots]
    accuracy = pivots[metrics.index("accuracy")]  # the one metric that every entry has
    lines = [
        [entry, *(pivot.format_cell(None, entry) for pivot in pivots)] for entry in accuracy.entries
    ]
    caption = f"Target metrics, in %{accuracy.describe_values()}"
    exported = list_exported_rows(rows)[0]
    if exported["target_accuracy"] is not None:
        frame = compute_row_metrics(exported).reindex(metrics)
        name = "  90% interval" + (f", seed {exported['seed']}" if accuracy.seed_count > 1 else "")
        line_index = accuracy.entries.index(get_entry_name(exported)) + 1
        lines.insert(line_index, [name, *map(format_interval, frame.low, frame.high, strict=True)])
        if frame.majority_baseline.notna().any():
            lines.append(["majority baseline", *map(format_percent, frame.majority_baseline)])
    return TextTable(["entry", *metrics], lines, caption)


def build_delivered_table(rows: SummaryRows) -> TextTable | None:
    """Return a line per evaluated task in `rows`, with the metrics of its saved model."""
    metric, lines = get_metric(rows), []
    others = [name for name in METRIC_NAMES if name != metric]
    for row in list_exported_rows(rows):
        if row["target_accuracy"] is None:
            continue
        frame = compute_row_metrics(row).reindex(METRIC_NAMES)
        value, low, high, baseline = frame.loc[metric]
        cells = [format_percent(value), format_interval(low, high), format_percent(baseline)]
        cells += map(format_percent, frame.value[others])
        lines.append([_get_task_name(row), f"{row['graded_rows']:,}", *cells])
    header = ["task", "rows", metric, "90% interval", "majority", *others]
    caption = "The saved model of each task, in %. majority: always predicting the largest class."
    return TextTable(header, lines, caption) if lines else None


def build_class_table(row: SummaryRow, max_class_count: int) -> TextTable | None:
    """Return row counts and recall by class, for the `max_class_count` largest of `row`."""
    classes = read_class_statistics(row)
    if classes is None:
        return None
    columns = {"source": classes.source_rows, "target, predicted": classes.predicted_rows}
    if classes.graded_rows.any():
        columns["target, true"] = classes.graded_rows
    frame = pd.DataFrame({name: _format_row_counts(counts) for name, counts in columns.items()})
    caption = "Rows by class."
    if classes.graded_rows.any():
        frame["recall"] = classes.recall.map(format_percent)
        frame["90% interval"] = [
            format_interval(*compute_wilson_interval(recall, row_count)) if row_count else "-"
            for recall, row_count in zip(classes.recall, classes.graded_rows, strict=True)
        ]
        caption = "Rows by class, and the delivered model's recall in %."
        if classes.graded_rows.sum() != classes.predicted_rows.sum():
            caption += " True counts and recall are of the evaluated rows."
    sizes = sum(counts / counts.sum() for counts in columns.values())
    return _tabulate_classes(frame, sizes, max_class_count, caption)


def build_verdict_table(rows: SummaryRows) -> TextTable | None:
    """Return the verdict and its reason for each task and seed in `rows`."""
    decided = [row for row in rows if row["entry"] == DELIVERED and row["verdict"]]
    has_seeds = len({row["seed"] for row in decided}) > 1
    columns = ["seed", "verdict", "reason"] if has_seeds else ["verdict", "reason"]
    lines = [[_get_task_name(row), *(str(row[name]) for name in columns)] for row in decided]
    caption = "Did adaptation help? Decided without target labels."
    if any(row.get("target_label_count") for row in decided):
        caption = "Did adaptation help? Decided before your labels were used."
    return TextTable(["task", *columns], lines, caption) if lines else None


def build_estimate_table(rows: SummaryRows) -> TextTable | None:
    """Return the estimates from the user's target labels, for each task in `rows` that has any."""
    lines = [
        [
            _get_task_name(row),
            str(row["target_label_count"]),
            *(format_percent(row[column], 1) for column in ESTIMATE_COLUMNS),
        ]
        for row in list_exported_rows(rows)
        if row.get("target_label_count")
    ]
    header = ["task", "target_label_count", *(f"{name}_percent" for name in ESTIMATE_COLUMNS)]
    caption = "The delivered model used target labels. Estimates from them, with 90% intervals."
    return TextTable(header, lines, caption) if lines else None


def format_evaluation(evaluation: Evaluation) -> str:
    """Return the metrics and per-class recall of `evaluation` as tables for a terminal."""
    lines = [
        [str(metric), format_percent(value), format_interval(low, high), format_percent(baseline)]
        for metric, value, low, high, baseline in evaluation.metrics.itertuples()
    ]
    header = ["metric", "value", "90% interval", "majority baseline"]
    caption = f"Metrics, in %, on {format_count(evaluation.row_count, 'labeled row')}."
    classes = evaluation.class_metrics
    frame = pd.DataFrame(
        {
            "true": _format_row_counts(classes.rows),
            "predicted": _format_row_counts(classes.predicted_rows),
            "recall": classes.recall.map(format_percent),
            "90% interval": list(map(format_interval, classes.low, classes.high, strict=True)),
        }
    )
    class_caption = "Rows by class, and recall in %."
    class_table = _tabulate_classes(frame, classes.rows, len(frame), class_caption)
    tables = map(format_terminal, [TextTable(header, lines, caption), class_table])
    return "\n\n".join([*tables, *map(wrap_text, evaluation.notes)])


def read_class_statistics(row: SummaryRow) -> pd.DataFrame | None:
    """Return the `class_statistics` of a `delivered` `row`, by class. Format 1 has none."""
    if not row.get("class_statistics"):
        return None
    return pd.DataFrame(json.loads(row["class_statistics"])).set_index("class")


def compute_row_metrics(row: SummaryRow) -> pd.DataFrame:
    """Return the metrics of an evaluated `delivered` `row`, as `build_metric_frame` does."""
    values = {metric: row.get(f"target_{metric}") for metric in METRIC_NAMES}
    classes = read_class_statistics(row)
    if classes is None:
        frame = build_metric_frame({"accuracy": values["accuracy"]}, np.array([row["graded_rows"]]))
        return frame.assign(majority_baseline=np.nan)
    return build_metric_frame(values, classes.graded_rows.to_numpy())


def describe_estimate(row: SummaryRow) -> str | None:
    """Return what the user's target labels say about a `delivered` `row`, if any were used."""
    if not row.get("target_label_count"):
        return None
    text = f"The delivered model used {format_count(row['target_label_count'], 'target label')}"
    text += ", whose rows are left out of every test metric." if row["graded_rows"] else "."
    if row.get("estimated_accuracy") is not None:
        interval = format_interval(row["estimated_accuracy_low"], row["estimated_accuracy_high"])
        accuracy = format_percent(row["estimated_accuracy"], 1)
        text += f" Estimated target accuracy: {accuracy}% (90% interval: {interval})."
    if row.get("estimated_gain") is not None:
        gain, low, high = (100 * row[f"estimated_gain{end}"] for end in ("", "_low", "_high"))
        text += (
            f" Estimated gain over the best unadapted model: {gain:+.1f} points"
            f" (90% interval: {low:+.1f} to {high:+.1f})."
        )
    return f"{text} {row.get('estimate_note') or ''}".rstrip()


def list_warnings(row: SummaryRow) -> Iterator[str]:
    """Yield each reason why the metrics or predictions of a `delivered` `row` could mislead."""
    metric = get_metric([row])
    value, title = row.get(f"target_{metric}"), METRIC_TITLES[metric]
    if duplicate_count := row.get("duplicate_rows"):
        text = (
            f"{duplicate_count:,} of the {row['graded_rows']:,} evaluated rows have the same"
            " features as a training row"
        )
        new_value, new_count = row["deduplicated_metric"], row["graded_rows"] - duplicate_count
        if new_value is not None and format_percent(new_value, 1) != format_percent(value, 1):
            interval = format_interval(row["deduplicated_low"], row["deduplicated_high"])
            text += (
                f". On the other {new_count:,}, {title} is {format_percent(new_value, 1)}%"
                f" (90% interval: {interval}), not {format_percent(value, 1)}%"
            )
        yield f"{text}."
    classes = read_class_statistics(row)
    if classes is None:
        return
    if (classes.predicted_rows > 0).sum() == 1 and classes.predicted_rows.sum() > 1:
        yield (
            f"The model predicts '{classes.predicted_rows.idxmax()}' for all"
            f" {classes.predicted_rows.sum():,} target rows."
        )
    if value is not None and value <= (row["majority_baseline"] or 0) < 1:
        yield (
            f"The model's {title}, {format_percent(value, 1)}%, is no better than the majority"
            f" baseline, {format_percent(row['majority_baseline'], 1)}%."
        )


def _format_notes(notes: list[tuple[SummaryRow, str]], with_task: bool) -> str:
    lines = (f"{_get_task_name(row)}: {text}" if with_task else text for row, text in notes)
    return "\n".join(wrap_text(line, "  ") for line in lines)


def _get_task_name(row: SummaryRow) -> str:
    return row.get("prefix", "") + row["task"]


def _build_label_free_table(rows: SummaryRows) -> TextTable | None:
    pivots = [SummaryPivot(rows, column) for column in LABEL_FREE_COLUMNS]
    entries = dict.fromkeys(entry for pivot in pivots for entry in pivot.entries)
    lines = [[entry, *(pivot.format_cell(None, entry) for pivot in pivots)] for entry in entries]
    caption = (
        "The target has no test labels. Each group's label-free score (higher is"
        f" better), and its accuracy in % on held-out source rows{pivots[0].describe_values()}"
    )
    return TextTable(["entry", *LABEL_FREE_COLUMNS], lines, caption) if lines else None


def _format_row_counts(counts: pd.Series) -> pd.Series:
    total = counts.sum()
    return counts.map(lambda count: f"{count:,} ({count / total:.1%})")


def _tabulate_classes(
    frame: pd.DataFrame, sizes: pd.Series, max_class_count: int, caption: str
) -> TextTable:
    """Keep the `max_class_count` rows of `frame` with the largest `sizes`, in their order."""
    if len(frame) > max_class_count:
        caption += f" The largest {max_class_count} of {len(frame):,} classes are shown."
        frame = frame[sizes.rank(method="first", ascending=False) <= max_class_count]
    lines = [[" ".join(str(name).split()), *cells] for name, *cells in frame.itertuples()]
    return TextTable(["class", *frame.columns], lines, caption)
