"""The summary: a row per task, seed and entry."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from dasweep.config.schema import SweepConfig
from dasweep.data.prepared import PreparedTask
from dasweep.evaluation import metrics
from dasweep.evaluation.result import Evaluation
from dasweep.evaluation.target_metrics import SelectionEvaluation, TrialMetrics
from dasweep.identifiers import CEILING, DELIVERED, LABEL_FREE, ORACLE, TaskId, TrialId
from dasweep.reporting.table_columns import (
    ESTIMATE_COLUMNS,
    FLOAT,
    INTEGER,
    METRIC_COLUMNS,
    STRING,
    TableRow,
    build_metric_columns,
)
from dasweep.selection.label_shift import estimate_target_prior
from dasweep.selection.result import SelectionResult
from dasweep.storage.parquet import read_table, write_table
from dasweep.storage.report_data import TaskReportData
from dasweep.storage.run_directory import RunDirectory

SUMMARY_SCHEMA = pa.schema(
    {"task": STRING, "entry": STRING, "method": STRING, "seed": INTEGER, "metric": STRING}
    | METRIC_COLUMNS
    | dict.fromkeys(("majority_baseline", "regret", "score", "source_accuracy"), FLOAT)
    | {"trial": STRING, "trials": INTEGER, "graded_rows": INTEGER}
    | {"adapted_accuracy": FLOAT, "unadapted_metric": FLOAT}
    | dict.fromkeys(("verdict", "reason", "estimated_shares", "class_statistics"), STRING)
    | {"duplicate_rows": INTEGER}
    | dict.fromkeys(("deduplicated_metric", "deduplicated_low", "deduplicated_high"), FLOAT)
    | {"target_label_count": INTEGER}
    | dict.fromkeys(ESTIMATE_COLUMNS, FLOAT)
    | {"estimate_note": STRING}
)


def read_summary(run: RunDirectory) -> list[TableRow]:
    """Return the rows of the summary of `run`, if it has one."""
    return read_table(run.summary).to_pylist() if run.summary.exists() else []


def write_task_summary(
    run: RunDirectory, sweep: SweepConfig, task: TaskId, task_rows: Iterable[TableRow]
) -> None:
    """Replace the rows of `task` in the summary of `run` by `task_rows`, except the ceiling's.

    `sweep` gives the order of the tasks.
    """
    rows = [row for row in read_summary(run) if row["task"] != str(task) or row["entry"] == CEILING]
    rows += (row | {"task": str(task)} for row in task_rows)
    _write_summary(run, sweep, rows)


def write_ceiling_summary(
    run: RunDirectory, sweep: SweepConfig, results: Mapping[tuple[TaskId, int], TrialMetrics]
) -> None:
    """Put the supervised baseline's `results`, by task and seed, into the summary of `run`.

    `sweep` gives the metric and the order of the tasks.
    """
    rows = [
        row
        for row in read_summary(run)
        if row["entry"] != CEILING
        or (sweep.ceiling and (TaskId.parse(row["task"]), row["seed"]) not in results)
    ]
    for (task, seed), values in results.items():
        if values or any(row["task"] == str(task) for row in rows):
            row = {"task": str(task), "entry": CEILING, "seed": seed, "metric": sweep.metric}
            rows.append(row | build_metric_columns(values))
    _write_summary(run, sweep, rows)


def build_summary_rows(
    sweep: SweepConfig,
    data: PreparedTask,
    selection: SelectionResult,
    evaluation: SelectionEvaluation,
    report_data: TaskReportData | None,
) -> list[TableRow]:
    """Return the entries of one task and seed, without their `task` and `seed` columns.

    Args:
        sweep: The whole sweep.
        data: The task's rows.
        selection: The seed's trials and ensembles.
        evaluation: Their metrics on the target.
        report_data: Has the class counts of the saved model, if it is this seed's.
    """
    metric, trials = sweep.metric, list(selection.scores)
    rows = list(_build_ensemble_rows(metric, data, selection, evaluation))
    if report_data:
        rows[0]["class_statistics"] = _serialize_class_statistics(report_data)
    rows += _build_group_rows(sweep, selection, evaluation)
    oracle_row: TableRow = {"entry": ORACLE, "trials": len(evaluation.trials)}
    if oracle := _find_oracle(trials, evaluation, metric):
        oracle_row |= {"trial": str(oracle), **build_metric_columns(evaluation.trials[oracle])}
    shared: TableRow = {"metric": metric, "graded_rows": evaluation.truth.row_count}
    if evaluation.truth.row_count:
        class_counts = evaluation.truth.class_counts
        shared["majority_baseline"] = metrics.compute_majority_baseline(metric, class_counts)
    return [row | shared for row in [*rows, oracle_row]]


def _write_summary(run: RunDirectory, sweep: SweepConfig, rows: list[TableRow]) -> None:
    task_order = list(map(str, sweep.tasks))
    rows.sort(key=lambda row: (task_order.index(row["task"]), row["entry"] == CEILING))
    write_table(run.summary, pa.Table.from_pylist(rows, SUMMARY_SCHEMA))


def _build_ensemble_rows(
    metric: str, data: PreparedTask, selection: SelectionResult, evaluation: SelectionEvaluation
) -> Iterator[TableRow]:
    """Yield `delivered`, and `label_free` if the user's target labels changed it."""
    if not selection.members:
        return
    prior = dict(zip(map(str, data.classes), estimate_target_prior(data) or (), strict=False))
    shared = {
        "adapted_accuracy": _get_values(evaluation.adapted).get("accuracy"),
        "unadapted_metric": _get_values(evaluation.unadapted).get(metric),
        "verdict": selection.decision.outcome,
        "reason": selection.decision.reason,
        "estimated_shares": json.dumps(prior, ensure_ascii=False) if prior else None,
    }

    def build_row(entry: str, result: Evaluation | None, member_count: int) -> TableRow:
        values = _get_values(result)
        regret = _compute_regret(values, list(selection.scores), evaluation, metric)
        row = {"entry": entry, "regret": regret, "trials": member_count}
        return row | shared | build_metric_columns(values)

    row = build_row(DELIVERED, evaluation.delivered, len(selection.members))
    row |= _build_duplicate_columns(evaluation, metric)
    if not (refinement := selection.refinement):
        yield row
        return
    row["target_label_count"] = len(refinement.labeled_rows)
    yield row | {**refinement.estimates, "estimate_note": refinement.estimate_note}
    yield build_row(LABEL_FREE, evaluation.label_free, len(refinement.label_free_ensemble.weights))


def _build_group_rows(
    sweep: SweepConfig, selection: SelectionResult, evaluation: SelectionEvaluation
) -> Iterator[TableRow]:
    """A group's entry is its best-scoring trial, or the mean of its trials if it has no search."""
    for group in sweep.groups.values():
        if not (best_trial := selection.best_trials.get(group.name)):
            continue
        trials = [trial for trial in selection.scores if trial.group == group.name]
        averaged = [best_trial] if group.search_spaces else trials
        values = {
            metric: _compute_mean(evaluation.trials.get(t, {}).get(metric) for t in averaged)
            for metric in metrics.METRIC_NAMES
        }
        row = build_metric_columns(values) | {
            "entry": group.name,
            "method": group.method,
            "trials": len(trials),
            "score": _compute_mean(selection.scores[trial] for trial in averaged),
            "source_accuracy": _compute_mean(
                selection.records[t].source_accuracy for t in averaged
            ),
        }
        if group.search_spaces:
            row["trial"] = str(best_trial)
            row["regret"] = _compute_regret(values, trials, evaluation, sweep.metric)
        yield row


def _build_duplicate_columns(evaluation: SelectionEvaluation, metric: str) -> TableRow:
    columns: TableRow = {"duplicate_rows": evaluation.duplicate_count}
    if evaluation.deduplicated and metric in (frame := evaluation.deduplicated.metrics).index:
        value, low, high, _ = frame.loc[metric]
        columns |= {"deduplicated_metric": value, "deduplicated_low": low}
        columns["deduplicated_high"] = high
    return columns if evaluation.delivered else {}


def _serialize_class_statistics(report_data: TaskReportData) -> str:
    unknown_count = len(report_data.classes) - report_data.counts.shape[1]
    source_counts, predicted_counts = np.pad(report_data.counts, [(0, 0), (0, unknown_count)])
    recalls = metrics.compute_class_recalls(report_data.confusion)
    statistics = [
        {
            "class": name,
            "source_rows": int(source_counts[index]),
            "predicted_rows": int(predicted_counts[index]),
            "graded_rows": int(report_data.confusion[index].sum()),
            "recall": None if np.isnan(recalls[index]) else recalls[index],
        }
        for index, name in enumerate(report_data.classes)
    ]
    return json.dumps(statistics, ensure_ascii=False)


def _find_oracle(
    trials: Sequence[TrialId], evaluation: SelectionEvaluation, metric: str
) -> TrialId | None:
    """None unless all `trials` have `metric`: weights may be deleted before labels arrive."""
    values: dict[TrialId, Any] = {t: evaluation.trials.get(t, {}).get(metric) for t in trials}
    return None if None in values.values() else max(values, key=values.__getitem__, default=None)


def _compute_regret(
    values: TrialMetrics, trials: Sequence[TrialId], evaluation: SelectionEvaluation, metric: str
) -> float | None:
    """How far `values` falls short, in `metric`, of the best of `trials`."""
    oracle = _find_oracle(trials, evaluation, metric)
    if oracle is None or values.get(metric) is None:
        return None
    return evaluation.trials[oracle][metric] - values[metric]


def _get_values(evaluation: Evaluation | None) -> TrialMetrics:
    return evaluation.values if evaluation else {}


def _compute_mean(values: Iterable[Any]) -> float | None:
    numbers = list(values)
    return None if None in numbers else fmean(numbers)
