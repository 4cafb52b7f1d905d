"""A task's leaderboard: a row per trial."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_type_hints

import pyarrow as pa

from dasweep.config.schema import GroupConfig
from dasweep.engine.config import ModelConfig, TrainConfig, qualify_method_setting
from dasweep.evaluation.metrics import compute_majority_baseline
from dasweep.evaluation.target_metrics import SelectionEvaluation
from dasweep.identifiers import PRUNED, TaskId, TrialId
from dasweep.methods import METHODS, Method
from dasweep.reporting.table_columns import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    METRIC_COLUMNS,
    STRING,
    TableRow,
    build_metric_columns,
)
from dasweep.search.scheduler import TrialScheduler
from dasweep.selection.consensus import compute_confidence_scores, compute_knn_consistency
from dasweep.selection.diagnostics import compute_shift_diagnostics
from dasweep.selection.result import SelectionResult
from dasweep.storage.parquet import write_table

ARROW_TYPES: dict[object, pa.DataType] = {int: INTEGER, float: FLOAT, bool: BOOLEAN}


def write_leaderboard(
    scheduler: TrialScheduler,
    task: TaskId,
    selections: Mapping[int, SelectionResult],
    evaluations: Mapping[int, SelectionEvaluation],
) -> None:
    """Write the leaderboard of `task`, from its `selections` and any `evaluations`, by seed.

    `scheduler` has the run, the sweep and the trials.
    """
    rows: list[TableRow] = []
    for seed, selection in selections.items():
        for trial, row in _build_finished_rows(scheduler, task, seed, selection):
            rows.append(row | _build_target_columns(trial, evaluations.get(seed), scheduler))
    for trial, crash in scheduler.crashed_trials.items():
        if trial.task == task:
            row = _identify_trial(trial, scheduler.sweep.groups[trial.group], crash.settings)
            rows.append(row | {"status": "failed", "error": crash.traceback})
    schema = _build_schema(scheduler.sweep.groups.values())
    for row in rows:
        for name, value in row.items():
            if schema.field(name).type == STRING and not isinstance(value, str | None):
                row[name] = json.dumps(value, ensure_ascii=False)
    if rows:
        write_table(scheduler.run.get_leaderboard_path(task), pa.Table.from_pylist(rows, schema))


def _build_schema(groups: Iterable[GroupConfig]) -> pa.Schema:
    """It has a column for each setting of the built-in gradient methods and of `groups`."""
    settings = [*get_type_hints(ModelConfig).items(), *get_type_hints(TrainConfig).items()]
    for method in (*METHODS.values(), *(group.method_class for group in groups)):
        for name, hint in get_type_hints(method.Settings).items():
            qualified_name = qualify_method_setting(name) if issubclass(method, Method) else name
            settings.append((qualified_name, hint))
    types_by_column: dict[str, set[pa.DataType]] = {}
    for name, hint in settings:
        types_by_column.setdefault(f"param_{name}", set()).add(ARROW_TYPES.get(hint, STRING))
    return pa.schema(
        dict.fromkeys(("task", "source", "target", "group", "method", "trial"), STRING)
        | {"seed": INTEGER, "parent": STRING, "status": STRING, "error": STRING}
        | {"steps": INTEGER, "seconds": FLOAT}
        | {name: _unify_types(types) for name, types in types_by_column.items()}
        | dict.fromkeys(("score", "score_search", "score_smoothness"), FLOAT)
        | dict.fromkeys(("score_entropy", "score_information"), FLOAT)
        | {"source_accuracy": FLOAT, "picked": BOOLEAN, "delivered": BOOLEAN}
        | METRIC_COLUMNS
        | {"majority_baseline": FLOAT, "target_class_recalls": STRING}
    )


def _unify_types(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1:
        return next(iter(types))
    return FLOAT if types == {INTEGER, FLOAT} else STRING


def _identify_trial(trial: TrialId, group: GroupConfig, settings: Mapping[str, Any]) -> TableRow:
    return {
        "task": str(trial.task),
        **trial.task._asdict(),
        "group": trial.group,
        "method": group.method,
        "trial": str(trial),
        "seed": trial.seed,
        "picked": False,
        "delivered": False,
        **{f"param_{name}": value for name, value in settings.items()},
    }


def _build_finished_rows(
    scheduler: TrialScheduler, task: TaskId, seed: int, selection: SelectionResult
) -> Iterator[tuple[TrialId, TableRow]]:
    diagnostics, members = compute_shift_diagnostics(scheduler.data[task]), selection.members
    for study in scheduler.get_studies(task, seed):
        for trial, search_score in study.search_scores.items():
            if not (record := selection.records.get(trial)):  # it finished after the selection
                continue
            row = _identify_trial(trial, study.group, record.settings) | {
                "parent": record.parent,
                "steps": record.steps[-1],
                "seconds": record.seconds,
                "score": selection.scores.get(trial),
                "score_search": search_score,
                "source_accuracy": record.source_accuracy,
                "picked": selection.best_trials.get(trial.group) == trial,
                "delivered": trial in members,
            }
            if record.error == PRUNED:
                row["status"] = PRUNED
            elif record.error:
                row |= {"status": "failed", "error": record.error}
            else:
                scores = compute_confidence_scores(record.probabilities)
                labels = record.predicted_labels[-1]
                scores["smoothness"] = compute_knn_consistency(labels, diagnostics)
                row["status"] = "complete"
                row |= {f"score_{name}": score for name, score in scores.items()}
            yield trial, row


def _build_target_columns(
    trial: TrialId, evaluation: SelectionEvaluation | None, scheduler: TrialScheduler
) -> TableRow:
    if not (evaluation and (metrics := evaluation.trials.get(trial))):
        return {}
    baseline = compute_majority_baseline(scheduler.sweep.metric, evaluation.truth.class_counts)
    return build_metric_columns(metrics) | {
        "majority_baseline": baseline,
        "target_class_recalls": metrics.get("class_recalls"),
    }
