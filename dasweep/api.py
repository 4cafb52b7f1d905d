"""The Python interface.

A sweep runs in a subprocess, so it does not affect the caller's Ray, event loop or signal handlers,
and works in a notebook.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dasweep.config.document import format_overrides
from dasweep.data.saved_inputs import save_source, save_target
from dasweep.errors import BadInput, Failure
from dasweep.evaluation.result import Evaluation
from dasweep.evaluation.saved_model import evaluate_model
from dasweep.identifiers import TaskId
from dasweep.model import Model
from dasweep.storage.remote_path import RemotePath, format_location, parse_path
from dasweep.storage.run_directory import RunDirectory, escape_file_name

Settings = Mapping[str, Any]  # overrides, such as {"train.steps": 100}
# A file or a frame with the columns `row` and the source's label, or the labels by row index.
type TargetLabels = str | Path | pd.DataFrame | Mapping[int, Any]


@dataclass(frozen=True)
class Run:
    """The run at `path`, a directory or a URL. A run with one task needs no method's `task`."""

    path: str | Path

    def __repr__(self) -> str:
        return f"Run(path={str(self._directory)!r})"

    def leaderboard(self, task: str | None = None) -> pd.DataFrame:
        """Return a row for each trial of `task`, such as `"books->dvd"`, or of all tasks."""
        if task:
            return _read_frame(self._find_task_path("leaderboards", task, ".parquet"))
        return _read_frame(self._directory / "leaderboards")

    def summary(self) -> pd.DataFrame:
        """Return a row for each task, seed and entry, such as `delivered`."""
        return _read_frame(self._directory / "summary.parquet")

    def predictions(self, task: str | None = None) -> pd.DataFrame:
        """Return `row`, `predicted`, `confidence` and probabilities for the target of `task`."""
        return _read_frame(self._find_task_path("predictions", task, ".parquet"))

    def model(self, task: str | None = None, networks: Sequence[str | type] = ()) -> Model:
        """Load the delivered model of `task`. `networks` is as for `Model.load`."""
        return Model.load(self._find_task_path("models", task, ""), networks)

    def suggest(
        self, rows: int = 50, task: str | None = None, *, quiet: bool = False
    ) -> pd.DataFrame:
        """Add `rows` target rows of `task` to the label file, and return the whole file.

        Fill in the frame's label column, and pass it to `refine`. `quiet` is as for `adapt`.
        """
        options = [f"--task={task}"] if task else []
        _run_command(["suggest", str(self.path), f"--rows={rows}", *options], None, quiet)
        run = RunDirectory(self._directory)
        paths = run.get_label_file_path(TaskId.parse(task or "")), run.get_label_file_path(None)
        path = next(path for path in paths if path.exists())
        frame = pd.read_csv(path, keep_default_na=False, na_values="")
        return frame.astype({name: object for name in frame if frame[name].isna().all()})

    def refine(self, labels: TargetLabels, task: str | None = None, *, quiet: bool = False) -> Run:
        """Refit the model of `task` with `labels`, as `dasweep refine` does, and return this run.

        `labels` is a file, a frame such as `suggest` returns, or `{row index: class}`. `quiet` is
        as for `adapt`.
        """
        path = _save_target_labels(labels, self._directory / "inputs")
        options = [f"--task={task}"] if task else []
        _run_command(["refine", str(self.path), format_location(path), *options], None, quiet)
        return self

    @property
    def _directory(self) -> Path:
        """A new path each time, since that of a URL keeps the copies that it has downloaded."""
        return parse_path(self.path)

    def _find_task_path(self, directory: str, task: str | None, suffix: str) -> Path:
        pattern = escape_file_name(TaskId.parse(task)) if task else "[!.]*"
        matches = list((self._directory / directory).glob(pattern + suffix))
        if len(matches) > 1:
            raise BadInput(f"{self._directory} has several tasks: name one, as 'source->target'")
        if not matches:
            raise BadInput(f"{self._directory} has no such {directory}")
        return matches[0]


def adapt(
    source: Any,
    target: Any,
    label: str | Sequence[Any] | np.ndarray | pd.Series = "label",
    *,
    out: str | Path | None = None,
    encoder: str | None = None,
    metric: str | None = None,
    target_labels: TargetLabels | None = None,
    time_limit: float | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> Run:
    """Learn from a labeled source to predict an unlabeled target, as `dasweep adapt` does.

    Args:
        source: A data frame, a dict of columns, an array, a sparse matrix, a list of records or
            texts, a path, or a list of paths.
        target: The same kind of data.
        label: The name of the source's label column, or the labels themselves.
        out: The run directory, or a URL. By default each call makes a new one in `runs`.
        encoder: A pretrained model for text or images, or its directory.
        metric: What to optimize: `accuracy`, `balanced_accuracy`, `macro_f1` or `roc_auc`.
        target_labels: The labels of some target rows, as `Run.refine` takes them.
        time_limit: For the search, in seconds.
        settings: Overrides, such as `{"train.steps": 100}`.
        quiet: Whether to print nothing.
    """
    if out is None:
        Path("runs").mkdir(exist_ok=True)
        out = Path("runs", Path(tempfile.mkdtemp(prefix="adapt-", dir="runs")).name)
    inputs = parse_path(out) / "inputs"
    source_paths, label_name, dropped_names = save_source(source, label, inputs)
    paths = [*source_paths, save_target(target, inputs)]
    if dropped_names and not quiet:
        print(f"Dropped from the source, since they encode the labels: {dropped_names}")
    if target_labels is not None:
        target_labels = format_location(_save_target_labels(target_labels, inputs))
    option_values = {
        "label": label_name,
        "out": out,
        "encoder": encoder,
        "metric": metric,
        "target-labels": target_labels,
        "time-limit": time_limit,
    }
    options = [f"--{name}={value}" for name, value in option_values.items() if value is not None]
    locations = [format_location(path.resolve()) for path in paths]
    _run_command(["adapt", *locations, *options], settings, quiet)
    return _open_run(out)


def run_sweep(
    spec: str | Path, out: str | Path, *, settings: Settings | None = None, quiet: bool = False
) -> Run:
    """Run or resume `spec`, a sweep file or a shipped sweep, in `out`, as `dasweep launch` does.

    `settings` and `quiet` are as for `adapt`.
    """
    _run_command(["launch", str(spec), f"--out={out}"], settings, quiet)
    return _open_run(out)


def evaluate(model: Model | str | Path, data: Any, label: Any = None) -> Evaluation:
    """Return the metrics of `model` on labeled `data`, as `dasweep evaluate` does.

    Args:
        model: A `Model`, or a path for `Model.load`.
        data: Anything that `Model.predict` takes. Rows without a label are skipped.
        label: The name of the label column, or each row's label. By default it is the column that
            the model was trained on.
    """
    return evaluate_model(model if isinstance(model, Model) else Model.load(model), data, label)


def _open_run(location: str | Path) -> Run:
    path = parse_path(location).resolve()
    return Run(format_location(path) if isinstance(path, RemotePath) else path)


def _save_target_labels(labels: TargetLabels, directory: Path) -> Path:
    if isinstance(labels, Mapping):
        labels = pd.DataFrame({"row": list(labels), "label": list(labels.values())})
    if not isinstance(labels, str | Path | pd.DataFrame):
        raise BadInput("target labels must be a file, a data frame, or a dict by row index")
    return save_target(labels, directory)


def _read_frame(path: Path) -> pd.DataFrame:
    if not path.exists():
        raise BadInput(f"there is no {path}. Is this a finished run?")
    return pd.read_parquet(path)


def _run_command(arguments: list[str], settings: Settings | None, quiet: bool) -> None:
    overrides = format_overrides(settings or {})
    command = [sys.executable, "-um", "dasweep", *arguments, *overrides]
    # The caller's Ray leaves its address and token in the environment.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    lines = []
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=environment | {"PYTHONIOENCODING": "utf-8"},
    ) as child:
        try:
            for line in child.stdout or ():
                lines.append(line)
                if not quiet and not line.startswith("Error: "):
                    print(line, end="")
        except BaseException:
            child.send_signal(signal.SIGINT)
            child.communicate()
            raise
    if child.returncode:
        message = (lines or [f"exit status {child.returncode}"])[-1].strip().removeprefix("Error: ")
        raise (BadInput if child.returncode == 2 else Failure)(message)
