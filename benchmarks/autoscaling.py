"""Runs a user's method on a cluster that starts as a head without CPUs, and scales itself up.

python -m benchmarks.autoscaling [--submit] [--max-nodes 2] [key=value ...]

Ray's own autoscaler adds one-CPU nodes on this machine through its fake node provider. Only the
driver can read the data and the method's modules. With --submit, `ray job submit` starts the
driver. `benchmarks.clusters` lists the requirements.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks.clusters import HEAD_PORT, RAY, enter_namespaces, start_node, write_project

HEAD_NODE_ID = "f" * 51 + "00000"  # the fake provider's
PROJECT_FILES = {
    "sweep.yaml": """
domains: {source: {train: source.npz}, target: {train: target.npz}}
tasks: [source->target]
train: {steps: 20}
methods: {custom: {method: 'custom_method:Custom', trials: 2}}
resources: {pack_size: 1}
""",
    "custom_method.py": """
from dasweep.methods import METHODS
from node_log import record_node

class Custom(METHODS["source_only"]):
    def compute_losses(self, step):
        record_node()
        return super().compute_losses(step)
""",
    "node_log.py": """
import functools, os, pathlib

@functools.cache
def record_node():
    import ray
    pathlib.Path(os.environ["HOME"], ray.get_runtime_context().get_node_id() + ".node").touch()
""",
}


def start_head(directory: Path, project: Path, max_nodes: int, has_dashboard: bool) -> None:
    """Start a head in `directory` that cannot read `project`, and adds up to `max_nodes` nodes.

    `has_dashboard` also starts Ray's dashboard.
    """
    worker_resources = {"CPU": 1, "object_store_memory": 10**8}
    config = {
        "cluster_name": "fake",
        "max_workers": max_nodes,
        "provider": {
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": HEAD_NODE_ID,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker_resources, "node_config": {}, "max_workers": max_nodes},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "worker_setup_commands": [],
        "worker_start_ray_commands": [],
        "idle_timeout_minutes": 5,
        "upscaling_speed": 1.0,
    }
    config_path = directory / "autoscaling.json"
    config_path.write_text(json.dumps(config))
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    variables |= dict.fromkeys(
        ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), HEAD_NODE_ID
    )
    os.environ.update(variables)
    options = ["--head", "--num-cpus=0", f"--autoscaling-config={config_path}"]
    start_node(
        [*options, f"--temp-dir={directory}", f"--include-dashboard={has_dashboard}"], project
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--submit", action="store_true")
    parser.add_argument("--max-nodes", type=int, default=2)
    options = parser.parse_intermixed_args()
    directory = enter_namespaces("benchmarks.autoscaling")
    project, run = write_project(directory / "project", PROJECT_FILES), directory / "run"
    start_head(directory, project, options.max_nodes, has_dashboard=options.submit)

    address = "auto" if options.submit else f"127.0.0.1:{HEAD_PORT}"
    command = [sys.executable, "-m", "dasweep", "launch", "sweep.yaml", *options.overrides]
    command += [f"--out={run}", f"--address={address}"]
    if options.submit:
        submit = [*RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=."]
        command = [*submit, "--", *command]
    subprocess.run(command, cwd=project, check=True)
    statuses = pd.read_parquet(run / "leaderboards").status
    assert set(statuses) == {"complete"}
    print(f"{len(statuses)} trials ran on {len(list(directory.glob('*.node')))} added node(s)")


if __name__ == "__main__":
    main()
