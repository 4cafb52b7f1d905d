"""Injects faults at random moments, and checks that each run ends with the uninterrupted results.

python -m benchmarks.fault_injection [--faults 100] [--seed 0] [--only TEXT]

A small sweep with pruning runs in each of `SCENARIOS` in turn, on a disk and in an S3 bucket.
`benchmarks.clusters` lists the requirements.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.background_launch import BackgroundLaunch, assert_same_results
from benchmarks.clusters import enter_namespaces, write_project
from benchmarks.drill_runs import DrillRun
from benchmarks.s3_server import S3Server

ROUND_SIZE = 4
GROUP = f"{{trials: {4 * ROUND_SIZE}, round: {ROUND_SIZE}, pruning: [0.3]}}"
OVERRIDES = (
    f"methods={{source_only: {GROUP}, vada: {GROUP}, dirt_t: {{from: vada, trials: 4}}}}",
    *("train={steps: 60, lr: {log_uniform: [1e-3, 1e-2]}}", "model.hidden=8"),
    "resources={cpus_per_worker: 1, checkpoint_seconds: 0.3}",
)
SCENARIOS = list(itertools.product(("process pool", "in process", "Ray"), ("disk", "bucket")))
# The status is 0 if the launch was ending anyway, and -2 for Ctrl-C before Python handles it.
EXIT_STATUSES = {
    "ctrl-c": (130, -signal.SIGINT, 0),
    "kill driver": (-signal.SIGKILL, 0),
    "full disk": (1, 0),
}
MAX_FAULTS_PER_RUN = 12
MAX_FILES_PER_FAULT = 6  # that a launch writes between two faults
STARTUP_FAULT_PROBABILITY = 0.15
MAX_OUTAGE_SECONDS = 25  # longer than a lease lasts


class Drill:
    """Launches `arguments` into `run` until it is complete, with `disk` as the disk that fills."""

    def __init__(self, arguments: Sequence[object], run: DrillRun, disk: Path) -> None:
        self.arguments, self.run, self.disk = arguments, run, disk
        self.injected_faults: list[str] = []

    def inject_faults(self, faults: Sequence[str], max_count: int) -> None:
        """Inject up to `max_count` random `faults` before the run ends."""
        launch = self._start_launch()
        while len(self.injected_faults) < max_count:
            fault = random.choice(faults)
            if not (self._wait_for_moment(launch, fault) and self._inject_fault(launch, fault)):
                break
            if fault in EXIT_STATUSES:
                self._finish_launch(launch, *EXIT_STATUSES[fault])
                if not launch.process.returncode:
                    return
                launch = self._start_launch()
            self.injected_faults.append(fault)
            print(f"  {fault}, with {self.run.count_records()} records")
        self._finish_launch(launch, 0)

    def _start_launch(self) -> BackgroundLaunch:
        self._is_starting = True
        # A launch into a bucket keeps its local copies in TMPDIR.
        prefix = ["env", f"TMPDIR={self.disk}"] if self.run.server else []
        return BackgroundLaunch(self.arguments, self.run.location, prefix)

    def _finish_launch(self, launch: BackgroundLaunch, *statuses: int) -> None:
        output = launch.wait_for_exit(*statuses)
        if launch.process.returncode != -signal.SIGINT:
            assert "Traceback" not in output, output
        if launch.process.returncode == 1:
            assert "the disk is full" in output.splitlines()[-1], output
        self.run.check_finished_trials()

    def _wait_for_moment(self, launch: BackgroundLaunch, fault: str) -> bool:
        """Wait for a moment of the start-up, or for one soon after a file of results appears."""
        is_early = self._is_starting and fault in EXIT_STATUSES
        if not (is_early and random.random() < STARTUP_FAULT_PROBABILITY):
            earlier_files, count = self._list_results(), random.randint(1, MAX_FILES_PER_FAULT)
            launch.wait_until(lambda: len(self._list_results() - earlier_files) >= count)
            is_early = False
        self._is_starting = False
        with suppress(subprocess.TimeoutExpired):
            launch.process.wait(random.uniform(0, 8 if is_early else 0.5))
        return launch.process.poll() is None

    def _list_results(self) -> set[str]:
        suffixes = ".outputs", ".scores", "model.json", "summary.parquet"
        return {name for name in self.run.list_files() if name.endswith(suffixes)}

    def _inject_fault(self, launch: BackgroundLaunch, fault: str) -> bool:
        if fault == "full disk":
            fill_disk(self.disk, launch)
        elif fault == "store outage":
            assert self.run.server
            self.run.server.stop()
            time.sleep(random.triangular(1, MAX_OUTAGE_SECONDS, 1))
            self.run.server.start()
        else:
            return launch.inject_fault(fault)
        return True


def fill_disk(disk: Path, launch: BackgroundLaunch) -> None:
    """Leave no free space in `disk` until `launch` has ended."""
    with (disk / "filler").open("wb", buffering=0) as filler:
        while launch.process.poll() is None:
            try:
                filler.write(bytes(2**20))
            except OSError:
                time.sleep(0.01)
    (disk / "filler").unlink()


def list_faults(executor: str, storage: str) -> list[str]:
    """Return the faults that apply to the scenario of `executor` and `storage`."""
    faults = ["ctrl-c", "kill driver"]
    if executor != "in process":
        faults += ["kill worker"] * 2
    if storage == "bucket":
        faults += ["store outage"]
    if (executor, storage) != ("Ray", "bucket"):  # Ray's own files would be on the full disk
        faults += ["full disk"]
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the scenarios whose name has this text")
    options = parser.parse_args()
    directory = enter_namespaces("benchmarks.fault_injection")
    random.seed(options.seed)
    server, disk = S3Server(), directory / "disk"
    os.environ.update(server.environment | {"DASWEEP_DASHBOARD": "0"})
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", disk], check=True)

    project, expected_run = write_project(directory / "project", {}), directory / "expected"
    adapt = ["adapt", project / "source.npz", project / "target.npz", *OVERRIDES]
    BackgroundLaunch([*adapt, "--local"], expected_run).wait_for_exit(0)
    commands = {
        "in process": [*adapt, "--local"],
        "process pool": adapt,
        "Ray": ["launch", expected_run / "sweep.yaml"],
    }
    scenarios = [scenario for scenario in SCENARIOS if options.only in ", ".join(scenario)]
    counts, run_count, failure_count = Counter[str](), 0, 0
    while (remaining_count := options.faults - counts.total()) > 0:
        executor, storage = scenarios[run_count % len(scenarios)]
        print(f"{executor}, {storage}")
        run = DrillRun(disk, server if storage == "bucket" else None, ROUND_SIZE)
        drill = Drill(commands[executor], run, disk)
        max_count = min(remaining_count, MAX_FAULTS_PER_RUN)
        run_count += 1
        try:
            drill.inject_faults(list_faults(executor, storage), max_count)
            assert_same_results(run.get_local_copy(), expected_run)
        except AssertionError:  # the remaining runs may find other defects
            traceback.print_exc()
            failure_count += 1
        counts.update(drill.injected_faults)
    if failure_count:
        sys.exit(f"{failure_count} of {run_count} runs failed")
    print(f"{counts.total()} faults in {run_count} runs changed no result: {dict(counts)}")


if __name__ == "__main__":
    main()
