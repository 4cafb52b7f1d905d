"""The executor on Ray Tune. To Tune, a job is one trial.

Tune's loop runs in a dedicated thread, which only takes jobs from a queue and returns results.
"""

import pickle
import queue
import sys
import threading
from collections import Counter, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow.fs
from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from dasweep.config.schema import ResourceConfig
from dasweep.data.prepared import PreparedTask
from dasweep.errors import Failure
from dasweep.execution.base import MAX_RETRIES, Job, JobResult, execute_job
from dasweep.execution.ray_cluster import (
    get_driver_node_resource,
    list_nodes,
    remove_train_placement_groups,
)
from dasweep.execution.ray_worker import PackWorker, refresh_directory_cache
from dasweep.execution.resources import ResourcePlan
from dasweep.storage.run_directory import RunDirectory

SHUTDOWN_TIMEOUT = 10  # seconds
NODE_POLL_INTERVAL = 2  # seconds


class TuneExecutor:
    """Runs jobs in reused Tune actors.

    Args:
        run: Holds Tune's temporary files.
        plan: The resources of each job.
        resources: The sweep's `resources` section.
        tasks: The data that Ray Train workers will read.
        is_local: Whether all workers are on this machine.
    """

    def __init__(
        self,
        run: RunDirectory,
        plan: ResourcePlan,
        resources: ResourceConfig,
        tasks: Sequence[PreparedTask],
        is_local: bool,
    ) -> None:
        self._plan, self._is_local, self._job_count = plan, is_local, plan.concurrent_jobs
        self._channel = JobChannel()
        callbacks: list[tune.Callback] = [JobCallback(self._channel)]
        worker = plan.build_worker_config(resources)
        if plan.worker_count == 1:
            run_job = partial(execute_job, worker=worker)
            bundle = plan.worker_bundle
        else:
            from dasweep.execution.ray_data import load_blocks
            from dasweep.execution.ray_train import execute_distributed  # slow to import

            blocks = load_blocks(tasks, resources.cache_mb)
            run_job = partial(
                execute_distributed, worker=worker, plan=plan, blocks=blocks, is_local=is_local
            )
            # The actor only waits for its Train job, so it must hold no core that the job needs.
            # It stays on the driver's node: losing it interrupts every Train job.
            bundle = {get_driver_node_resource(): 0.001}
            callbacks.insert(0, TrainCleanupCallback())
        trainable = tune.with_parameters(PackWorker, run_job=run_job)
        trainable.__qualname__ = PackWorker.__qualname__  # its title in `ps` and the dashboard
        tuner = tune.Tuner(
            trainable,
            param_space={"resources": bundle},
            tune_config=tune.TuneConfig(
                search_alg=JobSearcher(self._channel),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(run.scratch_directory),
                storage_filesystem=pyarrow.fs.LocalFileSystem(),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=callbacks,
                stop=ChannelStopper(self._channel),
                verbose=0,
            ),
        )
        self._thread = threading.Thread(target=self._run_tuner, args=(tuner,), daemon=True)
        self._thread.start()

    @property
    def capacity(self) -> int:
        """The number of unfinished jobs that keeps every worker busy."""
        if not self._is_local:
            # Waiting jobs are the demand that makes an autoscaler add nodes, by half at a time.
            return self._job_count + max(1, self._job_count // 2)
        # With one job waiting, Tune reuses a finished actor instead of starting another.
        return self._job_count + (self._plan.worker_count == 1)

    def submit(self, job: Job) -> None:
        """Queue `job` for Tune's thread."""
        with self._channel.condition:
            self._channel.pending_jobs.append(job)
            self._channel.condition.notify()

    def wait_for_result(self) -> JobResult | None:
        """Block until a submitted job has ended, or return None once `capacity` has grown."""
        with self._channel.condition:
            if self._channel.results.empty():
                self._channel.is_driver_waiting = True
                self._channel.condition.notify()
        while self._is_local or not self._poll_nodes():
            try:
                result = self._channel.results.get(timeout=NODE_POLL_INTERVAL)
            except queue.Empty:
                continue
            if isinstance(result, BaseException):
                raise result
            refresh_directory_cache(result.job)
            return result
        return None

    def close(self) -> None:
        """End Tune's loop and its actors."""
        with self._channel.condition:
            self._channel.is_closed = True
            self._channel.condition.notify()
        self._thread.join(SHUTDOWN_TIMEOUT)

    def _poll_nodes(self) -> bool:
        """Update `capacity` from the live nodes, and return whether more jobs fit than before."""
        nodes = list_nodes()
        previous_count, self._job_count = self._job_count, self._plan.count_jobs(nodes)
        if previous_count and not self._job_count:
            print(f"Waiting for nodes: {self._plan.describe_shortage(nodes)}", file=sys.stderr)
        return self._job_count > previous_count

    def _run_tuner(self, tuner: tune.Tuner) -> None:
        try:
            tuner.fit()
            self._channel.results.put(Failure("Ray Tune stopped before its jobs had ended"))
        except BaseException as error:
            self._channel.results.put(error)


class JobChannel:
    """The state that the driver's thread and Tune's thread share."""

    def __init__(self) -> None:
        self.condition = threading.Condition()
        self.pending_jobs: deque[Job] = deque()
        self.running_jobs: dict[str, Job] = {}  # by Tune's trial id
        self.results: queue.Queue[JobResult | BaseException] = queue.Queue()
        self.is_driver_waiting = False
        self.is_closed = False
        self._retry_counts = Counter[Job]()

    def finish_job(self, trial_id: str, error: str | None) -> None:
        """Pass the driver the result of Tune's trial `trial_id`, with its traceback `error`."""
        with self.condition:
            self.is_driver_waiting = False
            self.results.put(JobResult(self.running_jobs.pop(trial_id), error))

    def retry_job(self, trial_id: str) -> None:
        """Queue the job of Tune's trial `trial_id` again, up to `MAX_RETRIES` times.

        Tune's own `max_failures` does not cover an actor that dies between two trials.
        """
        with self.condition:
            job = self.running_jobs[trial_id]
            self._retry_counts[job] += 1
            if self._retry_counts[job] > MAX_RETRIES:
                self.finish_job(trial_id, "The worker process died.")
            else:
                self.pending_jobs.appendleft(self.running_jobs.pop(trial_id))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its configuration. The journal holds the state, so none is saved."""
        return JobChannel, ()


class JobSearcher(tune.search.Searcher):
    """Gives Tune the jobs in `channel`."""

    def __init__(self, channel: JobChannel) -> None:
        super().__init__(metric="done", mode="max")
        self.channel = channel

    def suggest(self, trial_id: str) -> Any:
        channel = self.channel
        with channel.condition:
            # Tune ends an idle actor at once, so let the driver react to a result first.
            channel.condition.wait_for(
                lambda: channel.pending_jobs or channel.is_driver_waiting or channel.is_closed
            )
            if channel.is_closed:
                return self.FINISHED
            if not channel.pending_jobs:
                return None
            job = channel.running_jobs[trial_id] = channel.pending_jobs.popleft()
        return {"job": pickle.dumps(job)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`JobCallback` handles this, since only a callback learns why a trial failed."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "") -> None:
        """Write nothing to `checkpoint_dir`: the journal holds the state."""


class JobCallback(tune.Callback):
    """Puts each job's result into `channel`."""

    def __init__(self, channel: JobChannel) -> None:
        self.channel = channel

    def on_trial_complete(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        self.channel.finish_job(trial.trial_id, trial.last_result.get("traceback"))

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        self.channel.retry_job(trial.trial_id)


class TrainCleanupCallback(tune.Callback):
    """Frees the resources of a Ray Train job, whose controller dies with the job's Tune actor."""

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **_: Any) -> None:
        remove_train_placement_groups()


class ChannelStopper(tune.Stopper):
    """Ends the running jobs once `channel` is closed, as after Ctrl-C."""

    def __init__(self, channel: JobChannel) -> None:
        self.channel = channel

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.channel.is_closed
