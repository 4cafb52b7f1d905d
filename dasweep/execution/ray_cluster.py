"""Connects to Ray, ships the user's modules, and waits for the nodes that one job needs.

Ray is imported inside the functions, after `start_ray` has set its environment.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dasweep.config.schema import SweepConfig
from dasweep.errors import BadInput, Failure
from dasweep.execution.ray_head import RayEndpoint
from dasweep.execution.ray_workarounds import WORKER_ENV, suppress_ray_logging
from dasweep.execution.resources import NodeResources, ResourcePlan
from dasweep.execution.user_modules import find_user_modules
from dasweep.preprocessing.device import count_usable_gpus

NODE_TIMEOUT = 30 * 60  # seconds: a cloud's GPU node can take a quarter of an hour to start
STATUS_INTERVAL = 10  # seconds; an autoscaler looks at the demand every 5
MAX_IDLE_STATUS_COUNT = 2  # in a row, after which the cluster counts as unable to grow


@dataclass(frozen=True)
class ClusterInfo:
    """A cluster's live `nodes`, and its `dashboard`'s address with the location of any token."""

    nodes: list[NodeResources]
    dashboard: str | None


@contextmanager
def connect_to_cluster(endpoint: RayEndpoint, sweep: SweepConfig) -> Iterator[ClusterInfo]:
    """Connect to the Ray at `endpoint`. On a cluster, wait until one job of `sweep` fits."""
    import ray

    with suppress_ray_logging(), ExitStack() as stack:
        stack.callback(ray.shutdown)
        url = _initialize_ray(endpoint, sweep).dashboard_url
        dashboard = url and f"http://{url}"
        if endpoint.is_local:
            # Ray can count GPUs that PyTorch cannot use.
            gpu_limit = count_usable_gpus()
            nodes = [NodeResources(cpus, min(gpus, gpu_limit)) for cpus, gpus in list_nodes()]
            token = "$RAY_AUTH_TOKEN" if "RAY_AUTH_TOKEN" in os.environ else endpoint.token_path
            dashboard = dashboard and f"{dashboard} (token in {token})"
        else:
            _wait_for_nodes(ResourcePlan.from_minimum(sweep.resources))
            nodes = list_nodes()
        yield ClusterInfo(nodes, dashboard)


def list_nodes() -> list[NodeResources]:
    """Return the resources of each live node."""
    import ray

    totals = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [NodeResources(int(total.get("CPU", 0)), int(total.get("GPU", 0))) for total in totals]


def get_driver_node_resource() -> str:
    """Return the name of a resource of which this node has 1, such as `node:10.0.0.1`."""
    import ray

    node_id = ray.get_runtime_context().get_node_id()
    (resources,) = (node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id)
    return min(name for name in resources if name.startswith("node:"))


def remove_train_placement_groups() -> None:
    """Free the resources of this launch's Ray Train jobs, after the controller of one has died.

    Ray keeps that job's placement group until the launch ends. Train's own cleanup needs the
    dashboard, and misses a job whose workers are starting. Ray does not say which job a group
    belongs to, so the other jobs lose their workers too, and resume from their checkpoints.
    """
    import ray
    from ray.util import placement_group_table, remove_placement_group
    from ray.util.placement_group import PlacementGroup

    ray_job_id = ray.get_runtime_context().get_job_id()  # the suffix of its groups' ids
    for group_id, group in placement_group_table().items():
        is_train_group = len(group["bundles"]) > 1  # those of Tune's actors have one
        if group_id.endswith(ray_job_id) and is_train_group and group["state"] != "REMOVED":
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(bytes.fromhex(group_id))))


def _wait_for_nodes(plan: ResourcePlan) -> None:
    """Ray does not say whether a cluster can grow, so state the demand and see whether it does."""
    from ray.util import placement_group, remove_placement_group

    if plan.count_jobs(nodes := list_nodes()):
        return
    print(f"Requesting nodes: {plan.describe_shortage(nodes)}", file=sys.stderr)
    group = placement_group([plan.worker_bundle] * plan.worker_count)
    deadline, idle_count = time.monotonic() + NODE_TIMEOUT, 0
    try:
        while not (group.wait(STATUS_INTERVAL) or plan.count_jobs(nodes := list_nodes())):
            if time.monotonic() > deadline:
                raise Failure(f"too few nodes joined: {plan.describe_shortage(nodes)}")
            if idle_count == MAX_IDLE_STATUS_COUNT:
                raise BadInput(
                    f"{plan.describe_shortage(nodes)}, and the cluster is adding none. Add nodes, "
                    "or lower resources.workers, cpus_per_worker or gpus_per_worker"
                )
            idle_count = idle_count + 1 if _is_autoscaler_idle() else 0
    finally:
        remove_placement_group(group)


def _is_autoscaler_idle() -> bool:
    """Return whether `ray status` shows no node that is starting, or that failed to launch.

    That command is the only public view of the autoscaler. Output in another form counts as False.
    """
    import ray

    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-Pm", "ray.scripts.scripts", "status", f"--address={address}"]
    status = subprocess.run(command, capture_output=True, text=True).stdout
    return "(no pending nodes)" in status and "latest_attempt" not in status


def _initialize_ray(endpoint: RayEndpoint, sweep: SweepConfig) -> Any:
    import ray

    runtime_env: dict[str, Any] = {"env_vars": dict(WORKER_ENV)}
    if endpoint.is_local:
        # The head has a private home, and started before the user's import path was known.
        runtime_env["env_vars"]["HOME"] = str(Path.home())
        if import_path := os.environ.get("PYTHONPATH"):
            runtime_env["env_vars"]["PYTHONPATH"] = import_path
    elif module_paths := find_user_modules(sweep):
        runtime_env["py_modules"] = list(map(str, module_paths))
    metadata = {  # shown on the job's page of the dashboard
        "sweep": sweep.name,
        "tasks": ", ".join(map(str, sweep.tasks)),
        "groups": ", ".join(sweep.groups),
    }
    address = endpoint.get_address()
    try:
        return ray.init(
            address,
            job_config=ray.job_config.JobConfig(metadata=metadata),
            runtime_env=runtime_env,
            log_to_driver=False,
            configure_logging=False,
        )
    except (
        ConnectionError,
        ValueError,
        ray.exceptions.AuthenticationError,
        ray.exceptions.RuntimeEnvSetupError,
    ) as error:
        cause = " ".join(str(error).split("\n\n")[0].split())
        raise BadInput(f"cannot connect to Ray at {address}: {cause}") from None
