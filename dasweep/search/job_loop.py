"""The loop between the schedulers and an executor."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence

from dasweep.errors import Failure, is_disk_full, is_out_of_memory
from dasweep.execution.base import Executor, Job, JobResult, summarize_error
from dasweep.execution.training_job import TrainingJob
from dasweep.execution.trial_job import TrialJob
from dasweep.search.scheduler import TrialScheduler
from dasweep.search.study import RoundStudy
from dasweep.storage.io import write_atomically
from dasweep.storage.remote_path import get_local_path


class JobLoop:
    """Keeps `executor` supplied with the jobs of `schedulers`, in priority order.

    With `prints_logs`, what a job printed is shown when it ends.
    """

    def __init__(
        self, executor: Executor, schedulers: Sequence[TrialScheduler], prints_logs: bool
    ) -> None:
        self.executor, self.schedulers, self.prints_logs = executor, schedulers, prints_logs
        self._is_restoring_parent = False
        self._priority_jobs: deque[Job] = deque()
        self._running_jobs: dict[Job, TrialScheduler | None] = {}  # None for a priority job

    @property
    def remaining_trial_count(self) -> int:
        """The number of unfinished trials in all open studies."""
        return sum(s.remaining_trial_count for each in self.schedulers for s in each.open_studies)

    @property
    def finished_trial_count(self) -> int:
        """Including those of earlier launches."""
        by_task = (studies for each in self.schedulers for studies in each.studies.values())
        return sum(len(study.search_scores) for studies in by_task for study in studies)

    def run_search(self) -> Iterator[tuple[TrialScheduler, RoundStudy]]:
        """Run all trials. Yield a study, with its scheduler, whenever one of its rounds ends."""
        while True:
            self._submit_jobs()
            if scheduler := next((s for s in self.schedulers if s.updated_studies), None):
                yield scheduler, scheduler.updated_studies.popleft()
            elif self._running_jobs:
                self._handle_result(self.executor.wait_for_result())
            else:
                return

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        """Run `jobs` ahead of the search's, and return when they have ended. The search resumes."""
        self._priority_jobs.extend(jobs)
        while self._priority_jobs or None in self._running_jobs.values():
            self._submit_jobs()
            self._handle_result(self.executor.wait_for_result())
        self._submit_jobs()

    def _submit_jobs(self) -> None:
        while len(self._running_jobs) < self.executor.capacity and (entry := self._take_job()):
            job, self._running_jobs[job] = entry
            job.log_path.unlink(missing_ok=True)
            self.executor.submit(job)

    def _take_job(self) -> tuple[Job, TrialScheduler | None] | None:
        if self._priority_jobs:
            return self._priority_jobs.popleft(), None
        for scheduler in () if self._is_restoring_parent else self.schedulers:
            if job := scheduler.take_job():
                if isinstance(job, TrainingJob) and job.parent:
                    self._restore_parent(scheduler, job)
                return job, scheduler
        return None

    def _restore_parent(self, scheduler: TrialScheduler, job: TrainingJob) -> None:
        """A parent's weights can have been deleted before the run was extended."""
        assert job.parent
        self._is_restoring_parent = True  # or its other children would each restore it too
        for jobs in filter(None, scheduler.build_retraining_jobs([job.parent])):
            self.run_jobs(jobs)
        self._is_restoring_parent = False

    def _handle_result(self, result: JobResult | None) -> None:
        if result is None:  # nodes have joined the cluster
            return
        job, error = result
        scheduler = self._running_jobs.pop(job)
        if error and is_disk_full(error):
            raise Failure(summarize_error(error))
        self._report_output(job, error)
        if scheduler is None or not isinstance(job, TrialJob):
            if error:
                raise Failure(f"{job.title}: {summarize_error(error)}")
        elif not error:
            scheduler.complete_job(job)
        elif is_out_of_memory(error) and len(job.trials) > 1:
            scheduler.split_job(job)
        else:
            print(f"{job.title} failed. Its log is {job.log_path}\n{error}", file=sys.stderr)
            scheduler.fail_job(job, error)

    def _report_output(self, job: Job, error: str | None) -> None:
        output = job.log_path.read_text("utf-8") if job.log_path.exists() else ""
        if output and self.prints_logs:
            print(f"Output of {job.title}:\n{output.rstrip()}", file=sys.stderr)
        if error:
            write_atomically(job.log_path, (output + error).encode())
        elif not output:  # an empty log is never uploaded
            get_local_path(job.log_path).unlink(missing_ok=True)
