"""The GPU tests, three sweeps and the step benchmark, in at most eight minutes.

python -m benchmarks.gpu [STAGE ...] [--out DIRECTORY]

Each stage is a subprocess with a timeout, and the others run even if it fails. The output
directory receives `results.json` and one log for each stage.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

LOG_TAIL_LINE_COUNT = 12
TIMEOUT_EXIT_CODE = 124  # as the `timeout` command reports it


class Stage(NamedTuple):
    """The `arguments` of `python -m`, and a `timeout` in seconds."""

    arguments: Sequence[str]
    timeout: int


LAUNCH_MODULE = "dasweep.launch"
GPU_TEST_FILES = [
    f"tests/test_{name}.py" for name in ("distributed", "launch", "networks", "packs")
]
STAGES = {
    "tests": Stage(["pytest", "-q", "-n6", "--dist=load", "-k", "gpu", *GPU_TEST_FILES], 130),
    "quickstart": Stage([LAUNCH_MODULE, "quickstart"], 60),
    "amazon": Stage([LAUNCH_MODULE, "amazon"], 120),
    "images": Stage([LAUNCH_MODULE, "usps-mnist", "tasks=[usps->mnist]", "ceiling=false"], 90),
    "steps": Stage(
        ["benchmarks.steps", "text", "table", "usps", "svhn", "--device=cuda", "--packs=32"], 70
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="the output directory")
    options = parser.parse_args()
    if unknown_names := set(options.stages) - set(STAGES):
        parser.error(f"unknown stages {sorted(unknown_names)}; choose from {list(STAGES)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    options.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    report = {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "stages": results}
    for name in options.stages or STAGES:
        results[name] = run_stage(STAGES[name], options.out / f"{name}.log")
        print(name, json.dumps(results[name], indent=1, ensure_ascii=False), flush=True)
        (options.out / "results.json").write_text(json.dumps(report, indent=1))
    sys.exit(any(result["exit_code"] for result in results.values()))


def run_stage(stage: Stage, log_path: Path) -> dict[str, Any]:
    """Run `stage` with its output in `log_path`, and return its exit code, time and figures."""
    is_sweep = stage.arguments[0] == LAUNCH_MODULE
    with tempfile.TemporaryDirectory() as run_directory:
        command = [sys.executable, "-m", *stage.arguments]
        if is_sweep:
            command += ["--out", run_directory]
        start_time = time.monotonic()
        exit_code = run_with_timeout(command, stage.timeout, log_path)
        result: dict[str, Any] = {
            "exit_code": exit_code,
            "seconds": round(time.monotonic() - start_time, 1),
        }
        if is_sweep and not exit_code:
            return result | summarize_run(Path(run_directory))
    return result | {"output": log_path.read_text().splitlines()[-LOG_TAIL_LINE_COUNT:]}


def run_with_timeout(command: Sequence[str], timeout: float, log_path: Path) -> int:
    """Return the exit code of `command`. After `timeout` seconds its process group is killed.

    Its output is written to `log_path`.
    """
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as process,
    ):
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return TIMEOUT_EXIT_CODE
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def summarize_run(run_directory: Path) -> dict[str, Any]:
    """Return the mean target accuracies, status counts and training times in `run_directory`."""
    summary = pd.read_parquet(run_directory / "summary.parquet")
    leaderboard = pd.read_parquet(run_directory / "leaderboards")
    return {
        "target_accuracy": summary.groupby("entry").target_accuracy.mean().round(4).to_dict(),
        "trial_counts": leaderboard.status.value_counts().to_dict(),
        "training_seconds": leaderboard.groupby("group").seconds.sum().round(1).to_dict(),
    }


if __name__ == "__main__":
    main()
