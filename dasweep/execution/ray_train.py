"""A pack on several workers, as a Ray Train job."""

import re
import traceback
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pyarrow.fs
import ray.train
import torch.distributed as dist
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from dasweep.engine.distributed import DistributedContext
from dasweep.errors import is_out_of_memory
from dasweep.execution.base import (
    MAX_RETRIES,
    Job,
    WorkerConfig,
    capture_output,
    execute_job,
    limit_threads,
)
from dasweep.execution.ray_cluster import remove_train_placement_groups
from dasweep.execution.ray_data import Blocks, open_shards
from dasweep.execution.resources import ResourcePlan
from dasweep.execution.training_job import TrainingJob

# Ray notices a lost worker, or the surviving ones fail in a collective operation first. Workers
# that are still starting become unschedulable if their placement group is removed.
LOST_WORKER_PATTERN = re.compile(
    "worker health check|ActorDied|ActorUnavailable|HealthCheck|by peer|DistBackendError"
    "|ActorUnschedulable|PlacementGroupRemoved"
)


def execute_distributed(
    job: Job, worker: WorkerConfig, plan: ResourcePlan, blocks: Blocks, is_local: bool
) -> str | None:
    """Run a training `job` on Ray Train workers, and any other on one worker.

    Args:
        job: The job. Its traceback is returned if it fails.
        worker: What each worker may use.
        plan: The number of workers, and their resources.
        blocks: The shards that are in Ray's object store.
        is_local: Whether all workers are on this machine.
    """
    if not isinstance(job, TrainingJob):
        remote = ray.remote(
            num_cpus=plan.cpus_per_worker,
            num_gpus=plan.gpus_per_worker,
            scheduling_strategy="DEFAULT",  # outside this actor's placement group, which has no CPU
        )
        return ray.get(remote(execute_job).remote(job, worker))
    for _ in range(1 + MAX_RETRIES):
        try:
            _run_train_job(job, worker, plan, blocks, is_local)
            return None
        except ray.train.TrainingFailedError:
            error = traceback.format_exc()
            if not LOST_WORKER_PATTERN.search(error):
                break
        except RayActorError, OutOfMemoryError:  # Train's controller has died
            error = traceback.format_exc()
            remove_train_placement_groups()
        if is_out_of_memory(error):  # the driver splits the pack
            break
    return error


def _run_train_job(
    job: TrainingJob, worker: WorkerConfig, plan: ResourcePlan, blocks: Blocks, is_local: bool
) -> None:
    # Train would resume any job of the same name, and uses the name for a directory.
    name = re.sub(r"\W+", "-", job.title, flags=re.ASCII)[:100] + f"-{uuid.uuid4().hex}"
    backend = "nccl" if plan.gpus_per_worker == 1 else "gloo"  # NCCL cannot share a GPU

    def train() -> None:
        context = DistributedContext(get_device(), dist.get_rank(), dist.get_world_size())
        with capture_output(job.log_path), limit_threads(worker.thread_count):
            job.train(open_shards(job.data, blocks, context.rank), context)

    rendezvous_path = f"{job.run.scratch_directory / name}.rendezvous"
    TorchTrainer(
        train,
        torch_config=_FileStoreConfig(backend, rendezvous_path)
        if is_local
        else TorchConfig(backend),
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.worker_count,
            use_gpu=plan.gpus_per_worker > 0,
            resources_per_worker=plan.worker_bundle,
        ),
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=str(job.run.scratch_directory),
            storage_filesystem=pyarrow.fs.LocalFileSystem(),
        ),
    ).fit()


@dataclass
class _FileStoreConfig(TorchConfig):
    """Workers rendezvous through a file: PyTorch's TCP store would listen on every interface."""

    @property
    def backend_cls(self) -> type:
        class Backend(super().backend_cls):  # type: ignore[misc]
            def on_start(self, workers: Any, config: TorchConfig) -> None:
                world_size = len(workers)
                futures = [
                    workers.execute_single_async(
                        rank, _init_process_group, config, rank, world_size
                    )
                    for rank in range(world_size)
                ]
                ray.get(futures)

        return Backend


def _init_process_group(config: TorchConfig, rank: int, world_size: int) -> None:
    store = dist.FileStore(config.init_method, world_size)
    timeout = timedelta(seconds=config.timeout_s)
    dist.init_process_group(
        config.backend, store=store, rank=rank, world_size=world_size, timeout=timeout
    )
