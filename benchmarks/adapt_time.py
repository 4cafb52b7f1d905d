"""The wall time of `dasweep adapt` on the shift suite, against that of another checkout.

    python -m benchmarks.adapt_time OTHER_CHECKOUT [--results FILE] [--stride N] [--all-commands]

Each task is printed, and added to the CSV file of `--results`, when it ends. A second call skips
the tasks that the file has. `--all-commands` also times this checkout's `predict`, its `refine`
with 30 labels, and `dasweep.adapt` on data in memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import get_data_directory

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
LABEL_COUNT = 30
PYTHON_PROGRAM = """
import sys, numpy, pandas, dasweep
*paths, out = sys.argv[1:]
if paths[0].endswith(".npz"):
    source, target = map(numpy.load, paths)
    dasweep.adapt(source["X"], target["X"], source["y"], out=out)
else:
    dasweep.adapt(*map(pandas.read_parquet, paths), out=out)
"""


def time_python(checkout: Path, *arguments: str | Path) -> float:
    """Return the seconds that Python takes with `arguments`, and the `dasweep` of `checkout`."""
    start_time = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - start_time


def write_target_labels(target: Path, path: Path) -> None:
    """Write the labels of `LABEL_COUNT` random rows of the file `target` to `path`."""
    labels = np.load(target)["y"] if target.suffix == ".npz" else pd.read_parquet(target)["label"]
    sample = pd.Series(np.asarray(labels), name="label").sample(LABEL_COUNT, random_state=0)
    sample.to_csv(path, index_label="row")


def time_task(source: Path, target: Path, other: Path, all_commands: bool) -> dict[str, float]:
    """Return the seconds of each command on the files `source` and `target`.

    The entry "other" is `adapt` of the checkout `other`. `all_commands` is the option of that name.
    """
    with tempfile.TemporaryDirectory() as name:
        directory, run = Path(name), Path(name, "run")
        adapt = "-m", "dasweep", "adapt", source, target, "--out"
        seconds = {"other": time_python(other, *adapt, directory / "other")}
        commands: dict[str, tuple[str | Path, ...]] = {"adapt": (*adapt, run)}
        if all_commands:
            write_target_labels(target, directory / "labels.csv")
            commands |= {
                "predict": ("-m", "dasweep", "predict", run, target, "--out", directory / "a.csv"),
                "refine": ("-m", "dasweep", "refine", run, directory / "labels.csv"),
                "python": ("-c", PYTHON_PROGRAM, source, target, directory / "python"),
            }
        return seconds | {key: time_python(THIS_CHECKOUT, *line) for key, line in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("--results", type=Path, help="a CSV file to resume from and to add to")
    parser.add_argument("--stride", type=int, default=1, help="time every N-th task")
    parser.add_argument("--all-commands", action="store_true")
    options = parser.parse_args()
    suite, other = get_data_directory("shift_suite").resolve(), options.other_checkout.resolve()
    rows = {}
    if options.results and options.results.exists():
        rows = pd.read_csv(options.results, index_col="task").to_dict("index")
    for task in pd.read_csv(suite / "tasks.csv")[:: options.stride].itertuples():
        name = f"{task.family}/{Path(task.source).stem}->{Path(task.target).stem}"
        if name in rows:
            continue
        seconds = time_task(suite / task.source, suite / task.target, other, options.all_commands)
        print(name, *(f"{key} {value:.1f}" for key, value in seconds.items()), flush=True)
        rows[name] = seconds
        if options.results:
            pd.DataFrame.from_dict(rows, "index").to_csv(options.results, index_label="task")
    table = pd.DataFrame.from_dict(rows, "index")
    table.loc["mean"] = table.mean()
    print(table.assign(ratio=table["other"] / table["adapt"]).round(2).to_string())


if __name__ == "__main__":
    main()
