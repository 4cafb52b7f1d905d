"""Which job runs next. Earlier tasks go first, and later ones fill the workers that they leave."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dasweep.config.schema import SweepConfig
from dasweep.data.prepared import PreparedTask
from dasweep.execution.base import summarize_error
from dasweep.execution.trial_job import TrialJob
from dasweep.identifiers import PRUNED, TaskId, TrialId
from dasweep.registry import resolve_class
from dasweep.search.jobs import build_jobs
from dasweep.search.pruning import build_pending_jobs
from dasweep.search.study import RoundStudy, load_records, open_journal
from dasweep.selection.consensus import rank_trials
from dasweep.selection.diagnostics import compute_shift_diagnostics
from dasweep.selection.scorers import SCORERS, Scorer
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory

ROOT_TIME_FRACTION = 0.85  # of a time limit; the rest is left for the groups that have a parent


@dataclass(frozen=True)
class CrashedTrial:
    """A trial whose job raised. It has no record, so the next launch runs it again."""

    settings: Mapping[str, object]
    traceback: str


class TrialScheduler:
    """Turns the rounds of a sweep's studies into jobs, and tells Optuna their scores.

    Args:
        run: Holds the journal and the records.
        sweep: The whole sweep.
        selected: The part of `sweep` that this launch runs.
        data: The rows of each task of `selected`.
    """

    def __init__(
        self,
        run: RunDirectory,
        sweep: SweepConfig,
        selected: SweepConfig,
        data: Mapping[TaskId, PreparedTask],
    ) -> None:
        self.run, self.sweep, self.data = run, sweep, data
        self.scorer = resolve_class(sweep.scorer, SCORERS, Scorer)()
        journal = open_journal(run.journal)
        self.studies: dict[TaskId, list[RoundStudy]] = defaultdict(list)
        for task, seed, group in sweep.iterate_studies():
            if task in data:
                self.studies[task].append(
                    RoundStudy(run, journal, task, seed, group, sweep.time_limit)
                )
        self.open_studies = [
            study
            for task in selected.tasks
            for study in self.studies[task]
            if study.group.name in selected.groups and study.remaining_trial_count
        ]
        if not sweep.time_limit:
            # A study's rounds are sequential: if it started last, the other workers would idle.
            task_indices = {task: index for index, task in enumerate(selected.tasks)}
            self.open_studies.sort(
                key=lambda s: (task_indices[s.task], -math.ceil(s.group.trials / s.group.round))
            )
        self.updated_studies: deque[RoundStudy] = deque()  # a round has ended, or the study has
        self.errors: list[str] = []
        self.crashed_trials: dict[TrialId, CrashedTrial] = {}
        self._start_time = time.monotonic()
        self._queue: deque[TrialJob] = deque()
        self._unfinished_jobs: dict[RoundStudy, list[TrialJob]] = {}  # of each running round

    def get_studies(self, task: TaskId, seed: int) -> list[RoundStudy]:
        """Return the studies of `task` and `seed`, one for each group."""
        return [study for study in self.studies[task] if study.seed == seed]

    def is_task_open(self, task: TaskId) -> bool:
        """Return whether this launch has trials of `task` left to run."""
        return any(study.task == task for study in self.open_studies)

    def take_job(self) -> TrialJob | None:
        """Return the next job, or None while every open study waits for a running one."""
        while not self._queue:
            if not (study := self._find_ready_study()):
                return None
            self._start_round(study)
        return self._queue.popleft()

    def complete_job(self, job: TrialJob) -> None:
        """Note that every trial of `job` has its record."""
        if study := self._find_study(job):
            self._unfinished_jobs[study].remove(job)
            if not self._unfinished_jobs[study]:
                self._advance_round(study)

    def split_job(self, job: TrialJob) -> None:
        """Queue the trials of `job` again, in two smaller jobs."""
        if study := self._find_study(job):
            halves = job.split()
            self._unfinished_jobs[study].remove(job)
            self._unfinished_jobs[study] += halves
            self._queue.extendleft(halves)

    def fail_job(self, job: TrialJob, traceback: str) -> None:
        """Leave the group of `job`, which ended with `traceback`, for the next launch."""
        for trial, config in job.trials.items():
            self.crashed_trials[trial] = CrashedTrial(config.settings, traceback)
        if study := self._find_study(job):
            abandoned_jobs = self._unfinished_jobs.pop(study)
            self._queue = deque(queued for queued in self._queue if queued not in abandoned_jobs)
            self._close_study(study, summarize_error(traceback))

    def build_retraining_jobs(self, trials: Collection[TrialId]) -> Iterator[list[TrialJob]]:
        """Yield the jobs that restore the missing weights of the finished `trials`.

        Each list must end before the next one starts, since it may restore the next one's parents.
        """
        studies = {(s.task, s.seed, s.group.name): s for ss in self.studies.values() for s in ss}
        missing = {t for t in trials if not self.run.get_weights_path(t).exists()}
        if parents := {parent for trial in missing if (parent := studies[trial[:3]].parent)}:
            yield from self.build_retraining_jobs(parents)
        jobs: list[TrialJob] = []
        for trial in sorted(missing - parents):
            if not any(trial in job.trials for job in jobs):
                study = studies[trial[:3]]
                round_trials = study.get_round(trial.number)
                records = {
                    t: TrialRecord.load(self.run, t)
                    for t in round_trials
                    if t in study.search_scores
                }
                round_jobs = self._build_jobs(
                    study, [t for t in records if records[t].error != PRUNED]
                )
                jobs += [job for job in round_jobs if trial in job.trials]
        yield jobs

    def _build_jobs(self, study: RoundStudy, trials: Sequence[TrialId]) -> Iterator[TrialJob]:
        return build_jobs(study, trials, self.data[study.task], self.sweep)

    def _find_study(self, job: TrialJob) -> RoundStudy | None:
        return next((study for study, jobs in self._unfinished_jobs.items() if job in jobs), None)

    def _get_root_studies(self, study: RoundStudy) -> list[RoundStudy]:
        """Return the studies whose trials are compared to choose the parent of `study`."""
        return [s for s in self.get_studies(study.task, study.seed) if not s.group.parent]

    def _find_ready_study(self) -> RoundStudy | None:
        ready_studies = filter(self._is_ready, self.open_studies)
        if self.sweep.time_limit:  # breadth first, so that every group gets some of the time
            return min(ready_studies, key=_count_finished_rounds, default=None)
        return next(ready_studies, None)

    def _is_ready(self, study: RoundStudy) -> bool:
        if study in self._unfinished_jobs:
            return False
        roots = self._get_root_studies(study) if study.group.parent else []
        return not any(root in self.open_studies for root in roots)

    def _has_reached_time_limit(self, study: RoundStudy) -> bool:
        """The time limit does not apply to a task without finished trials."""
        limit = (self.sweep.time_limit or math.inf) * (
            1 if study.group.parent else ROOT_TIME_FRACTION
        )
        has_trials = any(other.search_scores for other in self.get_studies(study.task, study.seed))
        parents = [s for s in self._get_root_studies(study) if s.group.name == study.group.parent]
        is_parent_skipped = any(
            not s.search_scores and not s.remaining_trial_count for s in parents
        )
        return is_parent_skipped or (has_trials and time.monotonic() - self._start_time > limit)

    def _start_round(self, study: RoundStudy) -> None:
        if self._has_reached_time_limit(study):
            study.stop_at_time_limit()
            return self._close_study(study)
        if study.group.parent and not study.parent:
            if not (parent := self._select_parent(study)):
                return self._close_study(
                    study, f"no complete {study.group.parent} trial to start from"
                )
            study.parent = parent
        self._advance_round(study)

    def _advance_round(self, study: RoundStudy) -> None:
        """Queue the round's next jobs, or end it if it needs no more."""
        jobs = build_pending_jobs(
            study.ask_round(),
            study.group.pruning,
            partial(self._build_jobs, study),
            lambda records: self._score_trials(study.task, records, records),
        )
        self._unfinished_jobs[study] = jobs
        self._queue.extend(jobs)
        if not jobs:
            self._end_round(study)

    def _select_parent(self, study: RoundStudy) -> TrialId | None:
        roots = self._get_root_studies(study)
        parent_study = next(root for root in roots if root.group.name == study.group.parent)
        if parent_study.remaining_trial_count:  # its job crashed
            return None
        records = {t: record for t, record in load_records(roots).items() if not record.error}
        scores = self._score_trials(study.task, records, records)
        return next(iter(rank_trials(scores, study.group.parent)), None)

    def _end_round(self, study: RoundStudy) -> None:
        del self._unfinished_jobs[study]
        round_trials, first_round = study.ask_round(), study.get_round(0)
        loaded = {trial: TrialRecord.load(self.run, trial) for trial in first_round + round_trials}
        records = {trial: record for trial, record in loaded.items() if not record.error}
        # If the whole first round failed, the current round is the reference.
        references = [trial for trial in first_round if trial in records] or records
        scores = self._score_trials(study.task, records, references)
        pruned_trials = [trial for trial in round_trials if loaded[trial].error == PRUNED]
        study.tell_round({trial: scores.get(trial) for trial in round_trials}, pruned_trials)
        if study.remaining_trial_count:
            self.updated_studies.append(study)
        else:
            self._close_study(study)

    def _score_trials(
        self, task: TaskId, records: Mapping[TrialId, TrialRecord], references: Collection[TrialId]
    ) -> Mapping[TrialId, float]:
        diagnostics = compute_shift_diagnostics(self.data[task])
        return self.scorer.score_trials(records, references, diagnostics) if records else {}

    def _close_study(self, study: RoundStudy, error: str | None = None) -> None:
        if error:
            self.errors.append(f"{study.task}, {study.group.name}: {error}")
        self.open_studies.remove(study)
        self.updated_studies.append(study)


def _count_finished_rounds(study: RoundStudy) -> int:
    return len(study.search_scores) // study.group.round
