"""An executor for one machine that starts in a fraction of Ray's time."""

import multiprocessing
import os
import signal
import threading
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

from dasweep.execution.base import MAX_RETRIES, Job, JobResult, WorkerConfig, execute_job


class ProcessPoolJobExecutor:
    """Runs jobs in `process_count` processes, each as `worker`.

    Each process is a pool of one, since a dying process fails every job in its pool.
    """

    def __init__(self, worker: WorkerConfig, process_count: int) -> None:
        self.worker, self.capacity = worker, process_count
        self._idle_pools: list[ProcessPoolExecutor] = []
        self._running: dict[Future[str | None], tuple[Job, ProcessPoolExecutor]] = {}
        self._retry_counts = Counter[Job]()

    def submit(self, job: Job) -> None:
        """Start `job` in an idle process, or in a new one."""
        context = multiprocessing.get_context("forkserver")
        if not self._idle_pools:
            self._idle_pools.append(ProcessPoolExecutor(1, context, _initialize_worker))
        pool = self._idle_pools.pop()
        try:
            self._running[pool.submit(execute_job, job, self.worker)] = job, pool
        except BrokenProcessPool:  # its process died while idle
            self.submit(job)

    def wait_for_result(self) -> JobResult:
        """Block until a job ends. One whose process died is retried up to `MAX_RETRIES` times."""
        while True:
            future = wait(self._running, return_when=FIRST_COMPLETED).done.pop()
            job, pool = self._running.pop(future)
            if not isinstance(future.exception(), BrokenProcessPool):
                self._idle_pools.append(pool)
                return JobResult(job, future.result())
            self._retry_counts[job] += 1
            if self._retry_counts[job] > MAX_RETRIES:
                return JobResult(job, "The worker process died.")
            self.submit(job)

    def close(self) -> None:
        """End the worker processes."""
        for pool in [*self._idle_pools, *(pool for _, pool in self._running.values())]:
            pool.kill_workers()


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver handles Ctrl-C
    threading.Thread(target=_exit_with_driver, daemon=True).start()


def _exit_with_driver() -> None:
    if driver := multiprocessing.parent_process():
        driver.join()
        os._exit(1)
