"""A whole sweep through dasweep, against the same trials in the reference loop on the same device.

python -m benchmarks.speed amazon [key=value ...] [--out DIRECTORY] [--sample N] [--tune]

Both use a GPU if there is one, unless `resources.gpus_per_worker=0`.
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from benchmarks.processes import measure_launch
from benchmarks.tune_baseline import measure_reference_seconds, measure_tune_seconds
from dasweep.config.loader import read_sweep
from dasweep.config.schema import SweepConfig
from dasweep.data.prepared import PreparedTask
from dasweep.execution.process_settings import ALLOCATOR_ENV
from dasweep.execution.resources import get_local_resources, plan_resources
from dasweep.loading import load_tasks
from dasweep.pipeline import prepare_task_data
from dasweep.storage.run_directory import RunDirectory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=Path, help="keep the run in this new directory")
    parser.add_argument("--sample", type=int, default=4, help="reference trials timed per group")
    parser.add_argument("--tune", action="store_true", help="also run every trial under Ray Tune")
    options = parser.parse_intermixed_args()
    if options.out and options.out.exists():
        parser.error("--out must not exist: a resumed run would do less work")
    sweep = read_sweep(options.spec, options.overrides)
    machine = get_local_resources()
    plan = plan_resources(sweep, [machine])
    if plan.gpus_per_worker and (options.tune or machine.gpu_count > 1):
        parser.error("on a GPU, --tune is unsupported, and CUDA_VISIBLE_DEVICES must name just one")
    # The reference loop gets every core, or as many processes on the GPU as the sweep has.
    device, process_count = (
        ("cuda", plan.concurrent_jobs) if plan.gpus_per_worker else ("cpu", machine.cpu_count)
    )

    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = options.out or Path(temporary_directory, "run")
        usage = measure_launch([options.spec, *options.overrides, "--out", str(run_directory)])
        leaderboard = pd.read_parquet(run_directory / "leaderboards")
        data = prepare_tasks(sweep, RunDirectory(Path(temporary_directory, "reference")))
        table = compare_groups(sweep, data, leaderboard, options.sample, device, process_count)
        reference_seconds = (table["reference ms/step"] * table.steps).sum() / 1000 / process_count
        print(f"\n{table.round(2).to_string()}\n")
        print(f"dasweep: {usage.seconds:.0f} s in full, {usage.total_gb:.2f} GB (peak summed PSS)")
        print(
            f"reference loop: {reference_seconds:.0f} s in {process_count} processes on {device}, "
            f"extrapolated from {options.sample} trials per group. "
            "It excludes start-up, selection and evaluation."
        )
        print(f"ratio: {reference_seconds / usage.seconds:.1f}")
        if options.tune:
            seconds = measure_tune_seconds(
                sweep, data, leaderboard, Path(temporary_directory, "tune")
            )
            print(
                f"under Ray Tune and Optuna: {seconds:.0f} s, ratio {seconds / usage.seconds:.1f}"
            )


def prepare_tasks(sweep: SweepConfig, run: RunDirectory) -> dict[str, PreparedTask]:
    """Return the tasks of `sweep` by name, with their rows cached in `run`."""
    tasks = load_tasks(sweep, sweep.tasks, run)
    return {str(task): prepare_task_data(run, sweep, data) for task, data in tasks.items()}


def compare_groups(
    sweep: SweepConfig,
    data: Mapping[str, PreparedTask],
    leaderboard: pd.DataFrame,
    trial_count: int,
    device: str,
    process_count: int,
) -> pd.DataFrame:
    """Return each group's step time in `leaderboard`, and in the reference loop.

    That loop runs `trial_count` trials of each group of `sweep` on `data`, on `device`, in
    `process_count` processes.
    """
    sample = leaderboard.sample(frac=1, random_state=0).groupby("group").head(trial_count).copy()
    rows = sample.to_dict("records")
    jobs = [(sweep.groups[row["group"]], data[row["task"]], row, device) for row in rows]
    os.environ.update(ALLOCATOR_ENV)  # the reference loop gets the same allocator
    with multiprocessing.get_context("spawn").Pool(process_count) as pool:
        sample["reference_seconds"] = pool.starmap(measure_reference_seconds, jobs, chunksize=1)
    totals = sample.groupby("group")[["reference_seconds", "steps"]].sum()
    table = leaderboard.groupby("group").agg(trials=("steps", "size"), steps=("steps", "sum"))
    table["reference ms/step"] = 1000 * totals.reference_seconds / totals.steps
    table["packed ms/step"] = 1000 * leaderboard.groupby("group").seconds.sum() / table.steps
    table["ratio"] = table["reference ms/step"] / table["packed ms/step"]
    return table


if __name__ == "__main__":
    main()
