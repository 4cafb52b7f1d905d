"""Synchronous successive halving within a round.

A rung trains each remaining trial with a fraction of its steps. That run has a complete, shorter
schedule and ramp, so it predicts the final score better than the start of a full run would. The
better half is promoted to the next rung, and is repacked.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from dasweep.execution.training_job import TrainingJob
from dasweep.execution.trial_job import TrialJob
from dasweep.identifiers import PRUNED, TrialId
from dasweep.selection.consensus import rank_trials
from dasweep.storage.records import Records, TrialRecord

# The default, and the smallest round and run for which `benchmarks.pruning` measured it as safe.
DEFAULT_STEP_FRACTIONS = (0.05, 0.15)
MIN_TRIAL_COUNT = 16
MIN_STEP_COUNT = 400


def build_pending_jobs(
    trials: Sequence[TrialId],
    step_fractions: Sequence[float] | None,
    build_jobs: Callable[[Sequence[TrialId]], Iterable[TrialJob]],
    score_trials: Callable[[Records], Mapping[TrialId, float]],
) -> list[TrialJob]:
    """Return the jobs that a round needs next, or none once all its trials have their records.

    It depends on stored records alone, so a resumed round continues like an uninterrupted one.

    Args:
        trials: The round's trials.
        step_fractions: The fraction of its steps that a trial gets at each rung. None
            selects `choose_step_fractions`.
        build_jobs: Returns the full-length jobs for some of `trials`.
        score_trials: Returns a label-free score for each complete record.
    """
    full_jobs = list(build_jobs(trials))
    if step_fractions is None:
        step_fractions = choose_step_fractions(full_jobs)
    for rung, fraction in enumerate(step_fractions):
        if len(trials) < 2:
            break
        jobs = [_shorten_job(job, rung, fraction) for job in full_jobs]
        if pending_jobs := [job for job in jobs if not job.has_records]:
            return list(pending_jobs)
        run, rung_run = jobs[0].run, jobs[0].record_run
        records = {trial: TrialRecord.load(rung_run, trial) for trial in trials}
        scores = score_trials({t: record for t, record in records.items() if not record.error})
        trials = sorted(rank_trials(scores)[: math.ceil(len(records) / 2)])
        settings = {t: config.settings for job in full_jobs for t, config in job.trials.items()}
        for trial, record in records.items():
            if trial not in trials and not run.get_record_path(trial).exists():
                replace(record, settings=settings[trial], error=record.error or PRUNED).save(
                    run, trial
                )
        full_jobs = list(build_jobs(trials))
    return [job for job in full_jobs if not job.has_records]


def choose_step_fractions(jobs: Sequence[TrialJob]) -> Sequence[float]:
    """Return the default rungs for a round's `jobs`: none, unless they train many image networks.

    An MLP's trial is cheap in a large pack, and the ensemble gains from its members' diversity.
    """
    trials = [
        config
        for job in jobs
        if isinstance(job, TrainingJob) and len(job.data.codec.shape) > 1
        for config in job.trials.values()
    ]
    is_long = all(config.train.steps >= MIN_STEP_COUNT for config in trials)
    return DEFAULT_STEP_FRACTIONS if len(trials) >= MIN_TRIAL_COUNT and is_long else ()


def _shorten_job(job: TrialJob, rung: int, fraction: float) -> TrainingJob:
    assert isinstance(job, TrainingJob)
    trials = {
        trial: replace(c, train=replace(c.train, steps=math.ceil(c.train.steps * fraction)))
        for trial, c in job.trials.items()
    }
    return replace(job, trials=trials, rung=rung)
