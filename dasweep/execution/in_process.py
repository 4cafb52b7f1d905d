"""The executor behind `--local`: jobs run in the calling thread, where a debugger can stop them."""

from collections import deque

from dasweep.execution.base import Job, JobResult, WorkerConfig, execute_job


class InProcessExecutor:
    """Runs one job at a time, as `worker`."""

    capacity = 1

    def __init__(self, worker: WorkerConfig) -> None:
        self.worker = worker
        self._queue: deque[Job] = deque()

    def submit(self, job: Job) -> None:
        """Queue `job`."""
        self._queue.append(job)

    def wait_for_result(self) -> JobResult:
        """Run the oldest queued job, and return its result."""
        job = self._queue.popleft()
        return JobResult(job, execute_job(job, self.worker, echo=True))
