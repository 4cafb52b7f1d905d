"""The path of every file in a run directory."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dasweep.identifiers import TaskId, TrialId
from dasweep.storage.remote_path import RemotePath, get_local_path

DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"  # in a model's directory
LABEL_FILE_PATTERN = "to_label*.csv"  # matches each result of `get_label_file_path`
# Characters that a file system, a URL or a glob reads specially, and the underscores that could
# be confused with the two between a task's domains.
UNSAFE_PATTERN = re.compile(r"[^\w+\-. ]|^[._]|[._]$|_(?=_)")


def escape_file_name(name: str | TaskId) -> str:
    """Return `name` as one path component, with unsafe characters percent-encoded."""
    if isinstance(name, TaskId):
        return "__".join(map(escape_file_name, name))
    return UNSAFE_PATTERN.sub(lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), name)


@dataclass(frozen=True)
class RunDirectory:
    """The run at `path`, a local directory or a `RemotePath`."""

    path: Path

    # A launch replaces these, so a directory that has one and is not a run cannot become a run.
    # In logs/, inputs/, embeddings/ and replaced/, it only adds files with generated names.
    RESERVED_NAMES = (
        *("spec.yaml", "summary.parquet", "leaderboards", "predictions", "predictions.csv"),
        *("models", "report.html", "tensorboard", "journal.log", "records", "data", "ceiling"),
        "journal.log.lock",
    )

    @property
    def leaderboards(self) -> Path:
        """The directory with a leaderboard for each task."""
        return self.path / "leaderboards"

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.path / "report.html"

    @property
    def spec(self) -> Path:
        """The sweep, with every default filled in."""
        return self.path / "spec.yaml"

    @property
    def generated_sweep(self) -> Path:
        """The sweep file that `adapt` writes."""
        return self.path / "sweep.yaml"

    @property
    def manifest(self) -> Path:
        """The run's format, sweep, data hashes, launches and deliveries."""
        return self.path / "run.json"

    @property
    def journal(self) -> Path:
        """Optuna's journal."""
        return self.path / "journal.log"

    @property
    def summary(self) -> Path:
        """The table with a row for each task, seed and entry."""
        return self.path / "summary.parquet"

    @property
    def data(self) -> Path:
        """The cache of prepared domains."""
        return self.path / "data"

    @property
    def tensorboard(self) -> Path:
        """TensorBoard's log directory."""
        return self.path / "tensorboard"

    @property
    def lock(self) -> Path:
        """The file that a launch locks."""
        return self.path / ".dasweep.lock"

    @property
    def replaced(self) -> Path:
        """Receives the damaged or edited files that a launch rebuilds."""
        return self.path / "replaced"

    @property
    def temporary_directory(self) -> Path:
        """Temporary files of one launch. It is the only directory that dasweep deletes."""
        return self.path / ".dasweep.tmp"

    @property
    def scratch_directory(self) -> Path:
        """Temporary files that no other node reads. It is local, also for a run at a URL."""
        return get_local_path(self.temporary_directory)

    @property
    def rows(self) -> Path:
        """The domains' preprocessed rows, for the duration of a launch."""
        return self.scratch_directory / "rows"

    @property
    def embeddings(self) -> Path:
        """The cache of a pretrained encoder's outputs."""
        return self.path / "embeddings"

    @property
    def predictions_csv(self) -> Path:
        """The target's input columns with their predictions, in a run with one task."""
        return self.path / "predictions.csv"

    def get_ceiling_run(self, settings_hash: int) -> RunDirectory:
        """Return the run of the target-supervised baseline whose settings have `settings_hash`."""
        return RunDirectory(self.path / "ceiling" / f"{settings_hash:08x}")

    def list_ceiling_runs(self) -> list[RunDirectory]:
        """Return the existing runs of the target-supervised baseline."""
        return [RunDirectory(path) for path in self.path.glob("ceiling/" + "[0-9a-f]" * 8)]

    def get_leaderboard_path(self, task: TaskId) -> Path:
        """Return the leaderboard file of `task`."""
        return self.leaderboards / f"{escape_file_name(task)}.parquet"

    def get_predictions_path(self, task: TaskId) -> Path:
        """Return the Parquet file with the predictions for the target of `task`."""
        return self.path / "predictions" / f"{escape_file_name(task)}.parquet"

    def get_model_directory(self, task: TaskId) -> Path:
        """Return the directory of the delivered model of `task`."""
        return self.path / "models" / escape_file_name(task)

    def get_label_file_path(self, task: TaskId | None) -> Path:
        """Return the file that the user fills in. `task` is None in a run with one task."""
        return self.path / (f"to_label.{escape_file_name(task)}.csv" if task else "to_label.csv")

    def get_target_labels_path(self, task: TaskId) -> Path:
        """Return the file that stores the user's target labels for `task`."""
        return self.path / "target_labels" / f"{escape_file_name(task)}.json"

    def get_sampling_design_path(self, task: TaskId) -> Path:
        """Return the file that stores the order in which rows of `task` are suggested."""
        return self.get_target_labels_path(task).with_suffix(".design")

    def get_records_directory(self, task: TaskId) -> Path:
        """Return the directory of the records, weights and checkpoints of `task`."""
        return self.path / "records" / escape_file_name(task)

    def get_report_data_path(self, task: TaskId) -> Path:
        """Return the file with the `TaskReportData` of `task`."""
        return self.get_records_directory(task) / "portrait.safetensors"

    def get_record_path(self, trial: TrialId) -> Path:
        """Return the file with the `TrialRecord` of `trial`."""
        return self.get_records_directory(trial.task) / f"{escape_file_name(str(trial))}.outputs"

    def get_weights_path(self, trial: TrialId) -> Path:
        """Return the file with the predictor of `trial`."""
        return self.get_record_path(trial).with_suffix(".weights")

    def get_checkpoint_path(self, first_trial: TrialId) -> Path:
        """Return the checkpoint file of the pack that starts with `first_trial`."""
        return self.get_record_path(first_trial).with_suffix(".checkpoint")

    def get_log_path(self, task: TaskId, job_name: str) -> Path:
        """Return the log file of the job `job_name` of `task`."""
        return self.path / "logs" / escape_file_name(task) / f"{escape_file_name(job_name)}.log"

    def get_curves_directory(self, trial: TrialId) -> Path:
        """Return the directory of the TensorBoard event files of `trial`."""
        return self.tensorboard / escape_file_name(trial.task) / escape_file_name(str(trial))

    def refresh_cache(self, task: TaskId) -> None:
        """Open the directories that jobs of `task` write to.

        An NFS client caches "not found" for a name until it revalidates the name's directory,
        which opening that directory forces.
        """
        if isinstance(self.path, RemotePath):
            return
        for directory in (self.get_records_directory(task), self.get_log_path(task, "").parent):
            for parent in (self.path, directory.parent):
                with suppress(FileNotFoundError):
                    os.scandir(parent).close()
            list(directory.walk())
