"""Runs a sweep on two Ray nodes that share only a bucket, and kills a node and then the driver.

python -m benchmarks.two_nodes

Each trial has a Ray Train worker on each node. A node's home, temporary and Ray directories are a
file system of its own. `benchmarks.clusters` lists the requirements.
"""

import os
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.background_launch import BackgroundLaunch
from benchmarks.clusters import HEAD_PORT, enter_namespaces, kill_node, start_node, write_project
from benchmarks.drill_runs import DrillRun
from benchmarks.s3_server import BUCKET, S3Server

ADDRESS = f"127.0.0.2:{HEAD_PORT}"
NODE_OPTIONS = ("--num-cpus=1", "--object-store-memory=200000000")
PROJECT_URL = f"s3://{BUCKET}/project"
SWEEP = """
domains: {source: {train: source.npz}, target: {train: target.npz}}
tasks: [source->target]
train: {steps: 100}
methods: {dann: {trials: 3, round: 1}}
resources: {workers: 2, checkpoint_seconds: 0.3}
"""


def is_training(node: psutil.Popen) -> bool:
    """Return whether `node` has a Ray Train worker."""
    with suppress(psutil.NoSuchProcess):
        titles = ["".join(process.cmdline()) for process in node.children(recursive=True)]
        return any(title.startswith("ray::RayTrainWorker") for title in titles)
    return False


def start_driver(head: psutil.Popen, directory: Path, run: DrillRun) -> BackgroundLaunch:
    """Launch the sweep into `run` on the node `head`, in a new, empty part of `directory`."""
    shell = ["sh", "-c", 'mkdir "$0" && cd "$0" && HOME="$0" TMPDIR="$0" exec "$@"']
    prefix = ["nsenter", f"--target={head.pid}", "--mount", *shell]
    arguments = ["launch", f"{PROJECT_URL}/sweep.yaml", "--address", ADDRESS]
    return BackgroundLaunch(arguments, run.location, [*prefix, f"{directory}/{uuid.uuid4().hex}"])


def wait_for_checkpoint(launch: BackgroundLaunch, run: DrillRun, trial_number: int) -> None:
    """Return when the trial `trial_number` of `run` has saved a checkpoint during `launch`."""
    name = f"records/source__target/dann-0-{trial_number:03}.checkpoint"
    assert launch.wait_until(lambda: name in run.list_files()), launch.wait_for_exit(0)


def main() -> None:
    directory, server = enter_namespaces("benchmarks.two_nodes"), S3Server()
    project = write_project(directory / "project", {"sweep.yaml": SWEEP})
    server.upload_directory(project, PROJECT_URL)
    os.environ.update(server.environment | {"TMPDIR": str(directory)})
    run = DrillRun(directory, server, round_size=1)
    head_options = ["--head", f"--temp-dir={directory}", "--include-dashboard=false"]
    head = start_node([*head_options, *NODE_OPTIONS, "--node-ip-address=127.0.0.2"], directory)
    print(f"With one node: {start_driver(head, directory, run).wait_for_exit(2).splitlines()[-1]}")

    worker_options = [f"--address={ADDRESS}", *NODE_OPTIONS, "--node-ip-address=127.0.0.3"]
    worker_node = start_node(worker_options, directory)
    launch = start_driver(head, directory, run)
    wait_for_checkpoint(launch, run, 1)
    assert is_training(head) and is_training(worker_node)
    kill_node(worker_node)
    run.check_finished_trials()
    print(f"Killed the second node, with {run.count_records()} trial(s) finished")

    start_node(worker_options, directory)
    wait_for_checkpoint(launch, run, 2)
    launch.inject_fault("kill driver")
    launch.wait_for_exit(-signal.SIGKILL)
    run.check_finished_trials()
    print(f"Killed the driver, with {run.count_records()} trial(s) finished")

    print(start_driver(head, directory, run).wait_for_exit(0))
    run.check_finished_trials()
    leaderboard = pd.read_parquet(run.get_local_copy() / "leaderboards")
    assert list(leaderboard.trial) == ["dann-0-000", "dann-0-001", "dann-0-002"]
    assert set(leaderboard.status) == {"complete"}
    print("A new driver finished the 3 trials, and none was lost or repeated")


if __name__ == "__main__":
    main()
