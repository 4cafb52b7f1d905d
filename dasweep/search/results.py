"""From a scheduler's finished trials to selection, and the files that depend on its result."""

from collections.abc import Sequence

from dasweep.identifiers import TaskId, TrialId
from dasweep.search.scheduler import TrialScheduler
from dasweep.search.study import RoundStudy, load_records
from dasweep.selection.diagnostics import compute_shift_diagnostics
from dasweep.selection.result import SelectionResult, select_models
from dasweep.storage import event_files


def select_task_models(scheduler: TrialScheduler, task: TaskId) -> dict[int, SelectionResult]:
    """Return the selection among the finished trials of `task` in `scheduler`, for each seed."""
    sweep, scorer = scheduler.sweep, scheduler.scorer
    diagnostics = compute_shift_diagnostics(scheduler.data[task])
    baseline_groups = [name for name, g in sweep.groups.items() if g.method_class.is_baseline]
    records = {seed: load_records(scheduler.get_studies(task, seed)) for seed in sweep.seeds}
    return {
        seed: select_models(records[seed], baseline_groups, diagnostics, scorer, sweep.metric)
        for seed in sweep.seeds
    }


def write_score_curves(scheduler: TrialScheduler, task: TaskId, selection: SelectionResult) -> None:
    """Write each trial's `score` and `score_search` in `selection` of `task`, for TensorBoard.

    `scheduler` has the run, the scorer and the task's rows.
    """
    records = {trial: selection.records[trial] for trial in selection.scores}
    if not records:
        return
    scorer, diagnostics = scheduler.scorer, compute_shift_diagnostics(scheduler.data[task])
    curves = scorer.score_evaluations(records, records, diagnostics)
    for name in selection.best_trials:
        group_records = {trial: r for trial, r in records.items() if trial.group == name}
        first_round = [t for t in group_records if t.number < scheduler.sweep.groups[name].round]
        search_curves = scorer.score_evaluations(
            group_records, first_round or group_records, diagnostics
        )
        for trial, record in group_records.items():
            tags = {"score/score": curves[trial], "score/search": search_curves[trial]}
            steps = record.steps[-len(curves[trial]) :]
            event_files.write_score_curves(scheduler.run.get_curves_directory(trial), steps, tags)


def delete_unused_weights(
    studies: Sequence[RoundStudy], selection: SelectionResult, candidates: Sequence[TrialId]
) -> None:
    """Once all `studies` have ended, keep the weights of `selection`, `candidates` and parents."""
    if any(study.remaining_trial_count for study in studies):
        return
    run = studies[0].run
    required = {*candidates, *selection.best_trials.values(), *(study.parent for study in studies)}
    required |= {*selection.members, *selection.baseline_members, *selection.adapted_members}
    for trial in selection.records:
        run.get_checkpoint_path(trial).unlink(missing_ok=True)
        if trial not in required:
            run.get_weights_path(trial).unlink(missing_ok=True)
