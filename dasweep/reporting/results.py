"""The pipeline's last stage: writing a task's tables, and reporting a run."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from dasweep.data.table import format_name_list
from dasweep.evaluation.target_metrics import SelectionEvaluation
from dasweep.identifiers import TaskId
from dasweep.preprocessing.fitting import TaskData
from dasweep.reporting import console, summary
from dasweep.reporting.leaderboard import write_leaderboard
from dasweep.reporting.report_data import build_report_data
from dasweep.reporting.shift_text import format_shift
from dasweep.reporting.summary_tables import list_exported_rows
from dasweep.search.scheduler import TrialScheduler
from dasweep.selection.result import SelectionResult
from dasweep.storage.report_data import TaskReportData
from dasweep.storage.run_directory import RunDirectory


def write_task_results(
    scheduler: TrialScheduler,
    task: TaskId,
    data: TaskData,
    selections: Mapping[int, SelectionResult],
    evaluations: Mapping[int, SelectionEvaluation],
) -> list[str]:
    """Write the leaderboard, summary rows and report data of a task. Return notes for the user.

    Args:
        scheduler: Has the run, the sweep and the trials.
        task: The task's name.
        data: The task's domains.
        selections: By seed. The first that has members must have been exported.
        evaluations: Of `selections`, by seed.
    """
    run, sweep, prepared = scheduler.run, scheduler.sweep, scheduler.data[task]
    write_leaderboard(scheduler, task, selections, evaluations)
    exported_seed = next((seed for seed, result in selections.items() if result.members), None)
    rows = []
    for seed, selection in selections.items():
        evaluation, report_data = evaluations[seed], None
        if seed == exported_seed:
            report_data = build_report_data(run, data, prepared, selection, evaluation)
            report_data.save(run, task)
        seed_rows = summary.build_summary_rows(sweep, prepared, selection, evaluation, report_data)
        rows += [row | {"seed": seed} for row in seed_rows]
    summary.write_task_summary(run, sweep, task, rows)
    truth = evaluations[sweep.seeds[0]].truth
    if not (unknown_classes := truth.classes[len(prepared.classes) :]):
        return []
    effect = "count as wrong" if truth.row_count else "leave nothing to evaluate"
    return [f"{task}: labels that the source lacks {effect}: {format_name_list(unknown_classes)}"]


def report_run(run: RunDirectory, output_directory: Path, notes: Sequence[str]) -> None:
    """Print the summary of `run` and `notes`, and write its HTML report.

    `output_directory` is the run's path as the user typed it.
    """
    rows = summary.read_summary(run)
    console.show_summary(rows)
    exported = list_exported_rows(rows)
    only_row = exported[0] if len(exported) == 1 else None
    if only_row:
        report_data = TaskReportData.load(run, TaskId.parse(only_row["task"]))
        if report_data and report_data.shift:
            console.console.print(f"\n{format_shift(report_data.shift)}\n")
    if rows and run.leaderboards.exists():
        from dasweep.reporting.html import write_report  # training needs none of its libraries

        write_report(run.path)
    if only_row and not (only_row["graded_rows"] or only_row.get("target_label_count")):
        command = f"dasweep suggest {shlex.quote(str(output_directory))}"
        console.show_text(f"To estimate the accuracy from a few target labels: {command}")
    for note in notes:
        console.show_text(note)
    predictions = "predictions.csv" if run.predictions_csv.exists() else "predictions"
    names = ("report.html", predictions, "models", "leaderboards")
    if existing_names := [name for name in names if (run.path / name).exists()]:
        console.show_text(f"Results are in {output_directory}: {', '.join(existing_names)}")
