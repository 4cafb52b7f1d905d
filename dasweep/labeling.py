"""`dasweep suggest` and `dasweep refine`: the loop in which the user labels a few target rows."""

import shlex
from dataclasses import replace
from pathlib import Path

from dasweep import pipeline
from dasweep.config.schema import ResourceConfig, SweepConfig
from dasweep.config.stored_sweep import load_stored_sweep
from dasweep.data.read_options import ReadOptions
from dasweep.data.table import format_name_list
from dasweep.errors import BadInput
from dasweep.evaluation.supervised_baseline import find_baseline_tasks
from dasweep.execution.backends import LocalBackend
from dasweep.identifiers import TaskId
from dasweep.loading import compute_fingerprints, load_tasks
from dasweep.preprocessing.fitting import TaskData
from dasweep.refinement import label_file, store, suggestion
from dasweep.refinement.label_file import OTHER_CLASS, ROW_COLUMN
from dasweep.storage.manifest import find_run, lock_run_directory, read_manifest
from dasweep.storage.run_directory import RunDirectory


def suggest_rows(
    run_path: Path, row_count: int, task_name: str | None, seed: int | None, encoding: str
) -> None:
    """Add rows to the label file of a run, and keep all that the file holds.

    Args:
        run_path: The run directory.
        row_count: The number of rows to add.
        task_name: The task, if the run has several.
        seed: Draws the sample, on the first call for the task. By default it is the sweep's.
        encoding: That of the existing label file.
    """
    if row_count < 1 or (seed or 0) < 0:
        raise BadInput("--rows must be 1 or more, and --seed 0 or more")
    with lock_run_directory(run := find_run(run_path)):
        sweep, _ = load_stored_sweep(run)
        task, tasks = _load_tasks(run, sweep, task_name)
        data = tasks[task]
        label_name = sweep.get_read_options(task.source).label
        path = run.get_label_file_path(task if sweep.tasks[1:] else None)
        options = ReadOptions(label_name, encoding)
        file_rows = label_file.read_label_rows(path, options) if path.exists() else []
        file_indices = {label_file.parse_row_index(row[ROW_COLUMN]) for row in file_rows}
        known_rows = {*store.load_labels(run, task), *(i for i in file_indices if i is not None)}

        design = store.load_design(run, task)
        if design is None:
            prepared = pipeline.prepare_task_data(run, sweep, data)
            seed = sweep.seeds[0] if seed is None else seed
            design = suggestion.build_design(run, task, prepared, seed)
        design, indices = suggestion.extend_design(design, row_count, known_rows)
        if not indices:
            raise BadInput(
                f"no row is left to suggest: {path} or the run has all {len(design.rows):,}"
            )
        hidden_names = label_name, sweep.get_read_options(task.target).label
        suggestion.restore_number_formats(file_rows, data.original_target, label_name)
        file_rows += suggestion.build_file_rows(
            data.original_target, indices, label_name, hidden_names
        )
        label_file.write_label_rows(path, file_rows)
        store.save_design(run, task, design)

    display_path, classes = run_path / path.name, data.source.labels.classes
    command = ["dasweep", "refine", str(run_path), str(display_path)]
    command += ["--task", str(task)] if sweep.tasks[1:] else []
    print(f"Added {len(indices):,} rows to {display_path}, which now has {len(file_rows):,}.")
    print(f"Fill in the column {label_name!r} from the top. Classes: {format_name_list(classes)}.")
    print(f"Then run: {shlex.join(command)}")


def refine_run(run_path: Path, labels_path: Path, task_name: str | None, encoding: str) -> None:
    """Store the labels of a file in a run, and write the run's results again.

    Args:
        run_path: The run directory.
        labels_path: A table with the columns `row` and the source's label.
        task_name: The task, if the run has several.
        encoding: That of the file.
    """
    with lock_run_directory(run := find_run(run_path)):
        sweep, import_paths = load_stored_sweep(run)
        task, tasks = _load_tasks(run, sweep, task_name)
        data = tasks[task]
        options = ReadOptions(sweep.get_read_options(task.source).label, encoding)
        labels = label_file.read_target_labels(
            labels_path, options, data.source.labels.classes, data.target.train.metadata.row_count
        )
        earlier_count = len(store.load_labels(run, task).keys() - labels.keys())
        store.add_labels(run, task, labels)
        suffix = f", and kept {earlier_count:,} from before" if earlier_count else ""
        print(f"Read {len(labels):,} labels from {labels_path}{suffix}.")
        if other_count := list(labels.values()).count(-1):
            print(f"The {other_count:,} of class {OTHER_CLASS!r} count as errors of every model.")
        if import_paths:
            raise BadInput(
                f"the run uses the code {import_paths[0]}, which refine does not import. The "
                "labels are stored: launch the run's sweep file again, and it applies them"
            )
        selected = replace(
            sweep, tasks=(task,), groups={}, ceiling=None, resources=ResourceConfig()
        )
        pipeline.run_tasks(sweep, selected, tasks, run_path, LocalBackend.IN_PROCESS)


def _load_tasks(
    run: RunDirectory, sweep: SweepConfig, name: str | None
) -> tuple[TaskId, dict[TaskId, TaskData]]:
    """Return the finished task `name`, or the only one, and its and its baseline's data."""
    tasks = [task for task in sweep.tasks if name in (None, str(task))]
    if len(tasks) != 1:
        raise BadInput(f"--task must be one of {format_name_list(sweep.tasks)}")
    if not run.get_model_directory(task := tasks[0]).exists():
        raise BadInput(f"{run.path} has no model for {task} yet. Finish the run first")
    tasks += find_baseline_tasks(sweep, replace(sweep, tasks=(task,))).values()
    data, stored = load_tasks(sweep, tasks, run), read_manifest(run)["data"]
    for description, fingerprint in compute_fingerprints(sweep, data):
        if stored.get(description, fingerprint) != fingerprint:
            raise BadInput(f"the {description} changed since the run. Restore the data files")
    return task, data
