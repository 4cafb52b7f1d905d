"""Runs of `dasweep adapt` that are kept, so that selection can be repeated without training."""

import contextlib
import json
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from benchmarks.datasets import BenchmarkTask
from dasweep import cli
from dasweep.config.loader import read_sweep
from dasweep.config.schema import SweepConfig
from dasweep.data.prepared import PreparedTask
from dasweep.identifiers import MetricName, TaskId, TrialId
from dasweep.loading import load_tasks
from dasweep.pipeline import prepare_task_data
from dasweep.selection.config import DEFAULT_CONFIG, SelectionConfig
from dasweep.selection.diagnostics import ShiftDiagnostics, compute_shift_diagnostics
from dasweep.selection.result import SelectionResult, select_models
from dasweep.selection.scorers import ConsensusScorer
from dasweep.storage.records import TrialRecord
from dasweep.storage.run_directory import RunDirectory

VALUES_FILE, ARRAYS_FILE = "benchmark.json", "benchmark.npz"


@dataclass(frozen=True)
class StoredRun:
    """A finished run. `labels` are the true class indices of the target, or -1 for a new class."""

    values: dict[str, Any]
    records: dict[TrialId, TrialRecord]
    diagnostics: ShiftDiagnostics
    labels: np.ndarray

    @staticmethod
    def exists(directory: Path) -> bool:
        """Return whether `run_adapt` has ended in `directory`."""
        return (directory / VALUES_FILE).exists()

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the run that `run_adapt` left in `directory`."""
        values, run = json.loads((directory / VALUES_FILE).read_text()), RunDirectory(directory)
        with np.load(directory / ARRAYS_FILE) as file:
            arrays = dict(file)
        trials = [TrialId.parse(TaskId.parse(values["task"]), name) for name in values["trials"]]
        records = {trial: TrialRecord.load(run, trial) for trial in trials}
        labels = arrays.pop("labels")
        return cls(values, records, ShiftDiagnostics(**arrays), labels)

    def select(
        self,
        config: SelectionConfig = DEFAULT_CONFIG,
        excluded_groups: Collection[str] = (),
        metric: MetricName = "accuracy",
    ) -> SelectionResult:
        """Return the selection under `config` and `metric`, without the `excluded_groups`."""
        records = {
            t: record for t, record in self.records.items() if t.group not in excluded_groups
        }
        baseline_groups, scorer = self.values["baseline_groups"], ConsensusScorer(config)
        return select_models(records, baseline_groups, self.diagnostics, scorer, metric, config)

    def compute_accuracy(self, trials: Collection[TrialId]) -> float:
        """Return the accuracy, in %, of the mean probabilities of `trials`."""
        total = sum(self.records[trial].probabilities for trial in trials)
        return 100 * float((np.argmax(total, -1) == self.labels).mean())


def prepare_stored_task(sweep: SweepConfig, run: RunDirectory) -> PreparedTask:
    """Return the rows that the only task of `sweep` trains on, cached in `run`."""
    (data,) = load_tasks(sweep, sweep.tasks, run).values()
    return prepare_task_data(run, sweep, data)


def run_adapt(task: BenchmarkTask, directory: Path, arguments: Sequence[str]) -> None:
    """Run `adapt` with `arguments` on `task`, into `directory`, unless it has ended there.

    The target's file has no label column.
    """
    if StoredRun.exists(directory):
        return
    directory.mkdir(parents=True, exist_ok=True)
    paths = directory / "source.parquet", directory / "target.parquet"
    task.source.to_parquet(paths[0], index=False)
    task.target.drop(columns="label").to_parquet(paths[1], index=False)
    command = ["adapt", *map(str, paths), *arguments, "--local", "--out", str(directory)]
    start_time = time.process_time()
    with (directory / "output.txt").open("w") as output, contextlib.redirect_stdout(output):
        if cli.main(command):
            raise RuntimeError(f"dasweep {' '.join(command)} failed")
    cpu_seconds = time.process_time() - start_time

    run = RunDirectory(directory)
    sweep = read_sweep(str(run.spec))
    (task_id,) = sweep.tasks
    prepared = prepare_stored_task(sweep, run)
    labels = pd.Index(list(map(str, prepared.classes))).get_indexer(task.target.label.astype(str))
    np.savez(directory / ARRAYS_FILE, labels=labels, **asdict(compute_shift_diagnostics(prepared)))
    values = {
        "task": str(task_id),
        "trials": pd.read_parquet(run.get_leaderboard_path(task_id)).trial.tolist(),
        "baseline_groups": [name for name, g in sweep.groups.items() if g.method_class.is_baseline],
        "cpu_seconds": cpu_seconds,
    }
    (directory / VALUES_FILE).write_text(json.dumps(values))
