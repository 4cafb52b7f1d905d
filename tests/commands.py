"""Running the real command on small files."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import dump_svmlight_file

from benchmarks.processes import LAUNCH
from dasweep.cli import main
from tests.synthetic import make_word_counts

SWEEP = """\
domains:
  home: {train: home.svmlight}
  away: {train: away.svmlight, test: test.svmlight}
tasks: [home->away]
model: {hidden: 16}
train: {steps: 60, batch_size: 32, lr: {log_uniform: [3e-3, 1e-2]}}
methods:
  source_only: {trials: 2, train: {lr: 1e-2}}
  cuda:
    trials: 6
    round: 3
    target_weight: {uniform: [0.1, 1]}
    prior: {choice: [source, none, {-1: 0.4, 3: 0.4, 10: 0.2}]}
    fakes: {choice: [gaussian, generator]}
  dann: {trials: 1}
  vada: {trials: 3, radius: {log_uniform: [0.1, 1]}}
  dirt_t: {from: vada, trials: 2}
ceiling: true
"""
IMPORT_TRACING_PROGRAM = """
import sys, dasweep.cli
status = dasweep.cli.main(sys.argv[1:])
print(*sys.modules)
sys.exit(status)
"""


def write_inputs(directory, relabel=lambda labels: labels):
    """A sweep file and its data. `relabel` is applied to the target's labels."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed, (name, size) in enumerate([("home", 300), ("away", 201), ("test", 150)]):
        rows, codes = make_word_counts(seed, size, shifted=name != "home")
        labels = pd.Series(codes).map({0: -1, 1: 3, 2: 10}).to_numpy()
        labels = labels if name == "home" else relabel(labels)
        path = directory / f"{name}.svmlight"
        dump_svmlight_file(rows, codes if labels is None else labels, str(path))
        if labels is None:
            lines = path.read_text().splitlines(keepends=True)
            path.write_text("".join(line.split(" ", 1)[1] for line in lines))
    (directory / "sweep.yaml").write_text(SWEEP)
    return directory / "sweep.yaml"


def extract_format1(directory):
    """Unpack the runs of format 1 and their data into `directory`, and return their parent."""
    with tarfile.open(Path(__file__).with_name("fixtures") / "format1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "format1"


def run_main(*arguments, status=0):
    """`dasweep`, in the test's process."""
    assert main(list(map(str, arguments))) == status


def run_locally(*arguments, status=0):
    """`dasweep launch --local`, in the test's process."""
    run_main("launch", *arguments, "--local", status=status)


def trace_imports(*arguments, status=0):
    """Run `dasweep` in a new process. Return its output, and the modules that it imported."""
    process = _run_process([sys.executable, "-c", IMPORT_TRACING_PROGRAM, *arguments], status)
    output, _, modules = process.stdout.rstrip().rpartition("\n")
    assert "dasweep.cli" in modules.split()
    return output, set(modules.split())


def run_launch(*arguments, **options):
    return _run_process([*LAUNCH, *arguments], **options)


def run_command(*arguments, **options):
    return _run_process([sys.executable, "-m", "dasweep", *arguments], **options)


def _run_process(arguments, status=0, prefix=(), **options):
    arguments = [*prefix, *map(str, arguments)]
    process = subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)
    assert process.returncode == status, process.stdout + process.stderr
    return process


def read_leaderboard(run):
    return pd.read_parquet(run / "leaderboards")


def read_summary(run):
    return pd.read_parquet(run / "summary.parquet").set_index("entry")


def read_predictions(run):
    return pd.read_parquet(run / "predictions")
