"""A launch from top to bottom: load, preprocess, search, select, export, evaluate, report."""

import shlex
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from dasweep.config.changes import describe_changes
from dasweep.config.document import dump_yaml
from dasweep.config.schema import SweepConfig
from dasweep.config.task_validation import validate_task_settings
from dasweep.data.cache import prepare_task
from dasweep.data.prepared import PreparedTask
from dasweep.errors import BadInput, Failure
from dasweep.evaluation.supervised_baseline import SupervisedBaseline, find_baseline_tasks
from dasweep.evaluation.target_metrics import evaluate_task
from dasweep.execution.backends import Backend, LocalBackend, open_executor
from dasweep.execution.inference_job import InferenceClient
from dasweep.execution.resources import describe_hardware, get_local_resources, plan_resources
from dasweep.export import export_model, write_predictions_csv
from dasweep.identifiers import TaskId
from dasweep.loading import compute_fingerprints, load_tasks
from dasweep.preprocessing.fitting import TaskData
from dasweep.refinement.candidates import list_candidates
from dasweep.refinement.refine import TaskRefiner
from dasweep.refinement.sweep_labels import store_sweep_labels
from dasweep.reporting import console
from dasweep.reporting.leaderboard import write_leaderboard
from dasweep.reporting.results import report_run, write_task_results
from dasweep.reporting.summary import write_ceiling_summary
from dasweep.search.job_loop import JobLoop
from dasweep.search.results import delete_unused_weights, select_task_models, write_score_curves
from dasweep.search.scheduler import TrialScheduler
from dasweep.storage import event_files
from dasweep.storage.delivery import Delivery, compute_selection_fingerprint
from dasweep.storage.io import write_atomically
from dasweep.storage.manifest import initialize_or_resume_run, lock_run_directory
from dasweep.storage.run_directory import RunDirectory, escape_file_name

# A running task's leaderboard is rewritten from all its records, so its cost sets the interval.
MIN_LEADERBOARD_INTERVAL = 5  # seconds
LEADERBOARD_TIME_FRACTION = 0.05


def show_dry_run(selected: SweepConfig, address: str | None) -> None:
    """Print the plan of `selected`, and its placement unless it is for a cluster's `address`."""
    console.show_plan(selected)
    if address:
        console.show_text(f"Placement follows what the cluster at {address} offers.")
    else:
        console.show_text(f"Placement: {plan_resources(selected, [get_local_resources()])}")


def launch_sweep(
    sweep: SweepConfig, selected: SweepConfig, output_directory: Path | None, backend: Backend
) -> None:
    """Run the part `selected` of `sweep` on `backend`, into `output_directory`."""
    output_directory = output_directory or Path("runs", escape_file_name(sweep.name))
    if isinstance(backend, LocalBackend) or backend.is_local:
        plan_resources(selected, [get_local_resources()])  # fails early if no job fits
    with lock_run_directory(run := RunDirectory(output_directory.resolve())):
        required_tasks = [*selected.tasks, *find_baseline_tasks(sweep, selected).values()]
        tasks = load_tasks(sweep, required_tasks, run)
        run_tasks(sweep, selected, tasks, output_directory, backend)


def run_tasks(
    sweep: SweepConfig,
    selected: SweepConfig,
    tasks: Mapping[TaskId, TaskData],
    output_directory: Path,
    backend: Backend,
) -> None:
    """Take the loaded `tasks` through every later stage.

    Args:
        sweep: The whole sweep.
        selected: The part of `sweep` that this launch runs.
        tasks: The preprocessed data of the tasks of `selected` and of its supervised baseline.
        output_directory: The run directory, which the caller has locked.
        backend: Where jobs run.
    """
    run = RunDirectory(output_directory.resolve())
    _initialize_run(run, sweep, tasks)
    store_sweep_labels(run, sweep, {task: tasks[task] for task in selected.tasks})
    console.show_features({task: tasks[task].describe() for task in selected.tasks})
    data = {task: prepare_task_data(run, sweep, tasks[task]) for task in selected.tasks}
    scheduler = TrialScheduler(run, sweep, selected, data)
    baseline = SupervisedBaseline(run, sweep, selected, tasks)
    schedulers, notes = [scheduler, baseline.scheduler], baseline.notes

    training_data = [each.data[s.task] for each in schedulers for s in each.open_studies]
    if training_data and isinstance(backend, LocalBackend) and sweep.resources.workers > 1:
        raise BadInput(f"resources.workers={sweep.resources.workers} needs Ray: omit --local")
    if not training_data and sweep.resources.workers == 1:  # too little work for other processes
        backend = LocalBackend.IN_PROCESS
    with open_executor(backend, selected, run, training_data) as (executor, placement):
        loop = JobLoop(executor, schedulers, prints_logs=backend is not LocalBackend.IN_PROCESS)
        inference = InferenceClient(run.temporary_directory, sweep.network_names, loop.run_jobs)
        if training_data:
            _show_start(run, selected, loop, placement)
        for task in _search_tasks(loop, scheduler):
            notes += _finish_task(task, tasks[task], scheduler, loop, inference)
        baseline_metrics = {
            (task, seed): baseline.compute_metrics(task.target, seed, inference)
            for task in selected.tasks
            for seed in (sweep.seeds if sweep.ceiling else ())
        }
    write_ceiling_summary(run, sweep, baseline_metrics)
    report_run(run, output_directory, notes)
    if errors := scheduler.errors + baseline.scheduler.errors:
        raise Failure(errors[0])


def _initialize_run(
    run: RunDirectory, sweep: SweepConfig, tasks: Mapping[TaskId, TaskData]
) -> None:
    for task, data in tasks.items():
        validate_task_settings(sweep, task, data.preprocessor.shape, data.source.labels.classes)
    fingerprints = dict(compute_fingerprints(sweep, tasks))
    compare = partial(describe_changes, sweep=sweep)
    initialize_or_resume_run(run, sweep.to_dict(), fingerprints, compare, describe_hardware())
    write_atomically(run.spec, dump_yaml(sweep.to_dict()))
    event_files.write_layout(run.tensorboard)


def prepare_task_data(run: RunDirectory, sweep: SweepConfig, data: TaskData) -> PreparedTask:
    """Return the partitions and samples of `data` for `sweep`, which are cached in `run`."""
    target, workers = data.drop_labels(data.target.train), sweep.resources.workers
    return prepare_task(
        data.source, target, data.preprocessor.shape, run.data, workers, sweep.hold_out
    )


def _search_tasks(loop: JobLoop, scheduler: TrialScheduler) -> Iterator[TaskId]:
    """Run the search, and yield each task of `scheduler` once, when it has no trial left to run."""
    pending_tasks, earlier_count = list(scheduler.data), loop.finished_trial_count
    progress = console.Progress(loop.remaining_trial_count, scheduler.sweep.time_limit)
    next_write_time = time.monotonic() + MIN_LEADERBOARD_INTERVAL
    with progress.bar:
        for study_scheduler, study in loop.run_search():
            progress.update(loop.finished_trial_count - earlier_count, loop.remaining_trial_count)
            if study_scheduler is not scheduler or study.task not in pending_tasks:
                continue
            if not scheduler.is_task_open(study.task):
                pending_tasks.remove(study.task)
                yield study.task
                console.show_text(f"Finished {study.task}")
            elif not scheduler.errors and (start_time := time.monotonic()) >= next_write_time:
                selections = select_task_models(scheduler, study.task)
                write_leaderboard(scheduler, study.task, selections, {})
                interval = (time.monotonic() - start_time) / LEADERBOARD_TIME_FRACTION
                next_write_time = start_time + max(interval, MIN_LEADERBOARD_INTERVAL)
    yield from pending_tasks


def _finish_task(
    task: TaskId,
    data: TaskData,
    scheduler: TrialScheduler,
    loop: JobLoop,
    inference: InferenceClient,
) -> list[str]:
    """Select, export and only then evaluate. Return notes for the user."""
    run, sweep = scheduler.run, scheduler.sweep
    delivery = _open_delivery(task, data, scheduler)
    if delivery.is_current():
        write_predictions_csv(run, sweep, task, data)  # an ignored column may have changed
        delivery.update_digests()
        return []
    selections = select_task_models(scheduler, task)
    ensembles = [selection.delivered_ensemble for selection in selections.values()]
    delivery.require_same_ensemble(ensembles)
    errors = [record.error for s in selections.values() for record in s.records.values()]
    if not errors:  # no trial has finished
        write_leaderboard(scheduler, task, selections, {})
        return []

    members = [
        t
        for s in selections.values()
        for t in (*s.members, *s.baseline_members, *s.adapted_members)
    ]
    for jobs in scheduler.build_retraining_jobs(members):
        loop.run_jobs(jobs)
    target = data.drop_labels(data.target.train)
    refiner = TaskRefiner(run, sweep, task, target, scheduler.data[task], inference)
    selections = {seed: refiner.refine_selection(s) for seed, s in selections.items()}
    delivered_seed = next((seed for seed, s in selections.items() if s.members), None)
    if delivered_seed is None:
        scheduler.errors.insert(0, f"{task}: every trial failed: {errors[0]}")
    else:
        export_model(run, sweep, task, data, selections[delivered_seed], inference)

    evaluations = evaluate_task(run, data, selections, inference)
    notes = write_task_results(scheduler, task, data, selections, evaluations)
    for seed, selection in selections.items():
        write_score_curves(scheduler, task, selection)
        candidates = list_candidates(sweep, selection)
        delete_unused_weights(scheduler.get_studies(task, seed), selection, candidates)
    delivery.save(ensembles)
    return notes


def _open_delivery(task: TaskId, data: TaskData, scheduler: TrialScheduler) -> Delivery:
    trials = [str(trial) for study in scheduler.studies[task] for trial in study.search_scores]
    trials += [f"{trial} crashed" for trial in scheduler.crashed_trials if trial.task == task]
    has_test_labels = bool(data.target.evaluation_split.labels.classes)
    labels_path = scheduler.run.get_target_labels_path(task)
    stored_labels = labels_path if labels_path.exists() else None
    fingerprint = compute_selection_fingerprint(trials, has_test_labels, stored_labels)
    delivery = Delivery(scheduler.run, task, fingerprint)
    delivery.move_changed_files()
    return delivery


def _show_start(
    run: RunDirectory, selected: SweepConfig, loop: JobLoop, placement: list[str]
) -> None:
    finished_count = loop.finished_trial_count
    resumed = f", after {finished_count:,} from earlier launches" if finished_count else ""
    budget = f"{loop.remaining_trial_count:,} trials to run"
    if selected.time_limit:
        budget = f"searching for {selected.time_limit:g} s"
    console.show_text(f"{selected.name}: {budget}{resumed}")
    for line in [*placement, f"Curves: dasweep ui {shlex.quote(str(run.path))}"]:
        console.show_text(line)
