"""The choice of an executor. A backend starts early, while the driver imports and reads data."""

import multiprocessing.forkserver
import signal
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from enum import Enum
from typing import TYPE_CHECKING

from dasweep.execution.process_settings import ALLOCATOR_ENV, DRIVER_ENV, set_environment
from dasweep.execution.ray_head import RayEndpoint

if TYPE_CHECKING:
    from dasweep.config.schema import SweepConfig
    from dasweep.data.prepared import PreparedTask
    from dasweep.execution.base import Executor
    from dasweep.storage.run_directory import RunDirectory

# The fork server imports these once, for all workers.
PRELOADED_MODULES = [
    "dasweep.execution.process_pool",
    "dasweep.execution.training_job",
    "dasweep.execution.fitting_job",
    "dasweep.execution.inference_job",
    "sklearn.linear_model",
]


class LocalBackend(Enum):
    """The backends that run jobs without Ray."""

    IN_PROCESS = "in this process"
    PROCESS_POOL = "in a process pool"


type Backend = LocalBackend | RayEndpoint


@contextmanager
def start_process_pool() -> Iterator[Backend]:
    """Start the server that the pool's workers are forked from."""
    multiprocessing.set_forkserver_preload(PRELOADED_MODULES)
    with set_environment(DRIVER_ENV):
        # The server inherits the mask, or Ctrl-C during its imports would print a traceback.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        with set_environment(ALLOCATOR_ENV):
            multiprocessing.forkserver.ensure_running()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        yield LocalBackend.PROCESS_POOL


@contextmanager
def open_executor(
    backend: Backend, sweep: SweepConfig, run: RunDirectory, tasks: Sequence[PreparedTask]
) -> Iterator[tuple[Executor, list[str]]]:
    """Yield an executor on `backend`, and lines that describe it.

    Args:
        backend: Where jobs run.
        sweep: The part of the sweep that this launch runs, with its resources.
        run: Holds the executor's temporary files.
        tasks: The data that the jobs will train on.
    """
    from dasweep.execution import resources  # these import PyTorch
    from dasweep.execution.in_process import InProcessExecutor
    from dasweep.execution.process_pool import ProcessPoolJobExecutor

    if isinstance(backend, RayEndpoint):
        from dasweep.execution.ray_cluster import connect_to_cluster
        from dasweep.execution.ray_tune import TuneExecutor

        with connect_to_cluster(backend, sweep) as cluster:
            plan = resources.plan_resources(sweep, cluster.nodes)
            lines = [f"Placement: {plan}", f"Ray's dashboard: {cluster.dashboard or 'not running'}"]
            executor = TuneExecutor(run, plan, sweep.resources, tasks, backend.is_local)
            with closing(executor):
                yield executor, lines
        return
    plan = resources.plan_resources(sweep, [resources.get_local_resources()])
    worker = plan.build_worker_config(sweep.resources)
    if backend is LocalBackend.IN_PROCESS:
        yield InProcessExecutor(worker), [f"Placement: {backend.value}, on {worker.device}"]
        return
    with closing(ProcessPoolJobExecutor(worker, plan.concurrent_jobs)) as pool:
        yield pool, [f"Placement: {plan}, {backend.value}"]
