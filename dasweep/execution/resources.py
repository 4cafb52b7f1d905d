"""How jobs are assigned to cores and GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import joblib
import torch

from dasweep.config.schema import ResourceConfig, SweepConfig
from dasweep.errors import BadInput
from dasweep.execution.base import WorkerConfig
from dasweep.preprocessing.device import count_usable_gpus

MAX_JOBS_PER_GPU = 4  # one pack of small networks leaves a GPU mostly idle


class NodeResources(NamedTuple):
    """The cores and GPUs of one machine."""

    cpu_count: int
    gpu_count: int


@dataclass(frozen=True)
class ResourcePlan:
    """The resources of each job, and how many jobs run at a time."""

    worker_count: int  # of each job
    cpus_per_worker: int
    gpus_per_worker: float
    concurrent_jobs: int  # on the nodes that the plan was made for

    @classmethod
    def from_minimum(cls, resources: ResourceConfig) -> Self:
        """Return the smallest plan that satisfies the sweep's `resources`."""
        return cls(
            resources.workers, resources.cpus_per_worker or 1, resources.gpus_per_worker or 0, 1
        )

    @property
    def worker_bundle(self) -> dict[str, float]:
        """One worker's resources, as Ray names them."""
        return {"CPU": self.cpus_per_worker, "GPU": self.gpus_per_worker}

    def count_jobs(self, nodes: Sequence[NodeResources]) -> int:
        """Return how many jobs fit on `nodes` at a time. No worker can span two nodes."""
        slot_count = 0
        for node in nodes:
            limits = [node.cpu_count // self.cpus_per_worker]
            if self.gpus_per_worker:
                limits.append(node.gpu_count * int(1 / self.gpus_per_worker))
            slot_count += min(limits)
        return slot_count // self.worker_count

    def describe_shortage(self, nodes: Sequence[NodeResources]) -> str:
        """Return what one job needs, and what `nodes` have."""
        cpu_count, gpu_count = _sum_resources(nodes)
        return (
            f"a pack needs {self.worker_count * self.cpus_per_worker} CPUs and "
            f"{self.worker_count * self.gpus_per_worker:g} GPUs, "
            f"but {len(nodes)} node(s) have {cpu_count} and {gpu_count}"
        )

    def build_worker_config(self, resources: ResourceConfig) -> WorkerConfig:
        """Return what one worker may use, given the sweep's `resources`."""
        device = torch.device("cuda" if self.gpus_per_worker else "cpu")
        return WorkerConfig(device, self.cpus_per_worker, resources)

    def __str__(self) -> str:
        workers = (
            f"{self.worker_count} Ray Train workers" if self.worker_count > 1 else "one worker"
        )
        gpus = f" and {self.gpus_per_worker:g} GPU" if self.gpus_per_worker else ""
        each = f"{self.cpus_per_worker} CPU{gpus} a worker"
        return f"{self.concurrent_jobs} pack(s) at a time, each on {workers} ({each})"


def get_local_resources() -> NodeResources:
    """Return the cores and GPUs that this process can use, within a container's limits."""
    return NodeResources(joblib.cpu_count(), count_usable_gpus())


def describe_hardware() -> dict[str, Any]:
    """Return the properties of this machine that affect rounding."""
    capability = torch.backends.cpu.get_cpu_capability()
    return {"vector_instructions": capability, "gpus": torch.cuda.device_count()}


def plan_resources(sweep: SweepConfig, nodes: Sequence[NodeResources]) -> ResourcePlan:
    """Fit the jobs of `sweep` on `nodes`. Raise `BadInput` unless at least one job fits."""
    plan = ResourcePlan.from_minimum(sweep.resources)
    if sweep.resources.gpus_per_worker is None:
        plan = _assign_gpus(plan, nodes)
    if not plan.count_jobs(nodes):
        raise BadInput(
            f"{plan.describe_shortage(nodes)}. "
            "Lower resources.workers, cpus_per_worker or gpus_per_worker"
        )
    if sweep.resources.cpus_per_worker is None:
        study_count = sum(not group.parent for _, _, group in sweep.iterate_studies())
        plan = _assign_idle_cores(plan, nodes, max(1, study_count))
    return replace(plan, concurrent_jobs=plan.count_jobs(nodes))


def _assign_gpus(plan: ResourcePlan, nodes: Sequence[NodeResources]) -> ResourcePlan:
    cpu_count, gpu_count = _sum_resources(nodes)
    if not gpu_count:
        return plan
    jobs_per_gpu = min(MAX_JOBS_PER_GPU, max(1, cpu_count // gpu_count))
    percent = 100 if plan.worker_count > 1 else 100 // jobs_per_gpu
    return replace(plan, gpus_per_worker=percent / 100)


def _assign_idle_cores(
    plan: ResourcePlan, nodes: Sequence[NodeResources], study_count: int
) -> ResourcePlan:
    """Cores that `study_count` independent studies cannot use for jobs become threads."""
    job_count = min(plan.count_jobs(nodes), study_count)
    # One core of each node stays free: threads wait for each other, so for any that Ray preempts.
    usable_nodes = [NodeResources(max(0, cpus - 1), gpus) for cpus, gpus in nodes]
    while True:
        wider_plan = replace(plan, cpus_per_worker=plan.cpus_per_worker + 1)
        if wider_plan.count_jobs(usable_nodes) < job_count:
            return plan
        plan = wider_plan


def _sum_resources(nodes: Sequence[NodeResources]) -> NodeResources:
    return NodeResources(sum(n.cpu_count for n in nodes), sum(n.gpu_count for n in nodes))
