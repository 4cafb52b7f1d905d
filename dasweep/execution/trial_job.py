"""What the jobs that train and the jobs that fit have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from dasweep.data.prepared import PreparedTask
from dasweep.engine.predictor import Predictor
from dasweep.execution.base import WorkerConfig
from dasweep.identifiers import TrialId
from dasweep.storage.records import TrialRecord, save_safetensors
from dasweep.storage.run_directory import RunDirectory


@dataclass(frozen=True, eq=False)
class TrialJob(ABC):
    """Runs `trials`, each with its configuration, on `data`, and stores their results in `run`."""

    run: RunDirectory
    data: PreparedTask
    trials: Mapping[TrialId, Any]

    @property
    def first_trial(self) -> TrialId:
        """The trial that names the job, its log and its checkpoint."""
        return next(iter(self.trials))

    @property
    def title(self) -> str:
        return f"{self.first_trial.task} {self.first_trial}"

    @property
    def log_path(self) -> Path:
        return self.run.get_log_path(self.first_trial.task, str(self.first_trial))

    @property
    def record_run(self) -> RunDirectory:
        """The run directory that receives the records."""
        return self.run

    @property
    def has_records(self) -> bool:
        """Whether every trial's record exists."""
        return all(self.record_run.get_record_path(trial).exists() for trial in self.trials)

    @abstractmethod
    def execute(self, worker: WorkerConfig) -> None:
        """Run the trials as `worker`, and pass each one's result to `save_trial`."""

    def split(self) -> list[Self]:
        """Return two jobs, each with half of the trials."""
        items, middle = list(self.trials.items()), len(self.trials) // 2
        return [replace(self, trials=dict(half)) for half in (items[:middle], items[middle:])]

    def save_trial(self, trial: TrialId, record: TrialRecord, predictor: Predictor | None) -> None:
        """Store the `record` and `predictor` of `trial`. A file from an earlier attempt stays."""
        weights_path = self.run.get_weights_path(trial)
        if predictor and not record.error and not weights_path.exists():
            save_safetensors(weights_path, *predictor.export())
        if not self.record_run.get_record_path(trial).exists():
            record.save(self.record_run, trial)
