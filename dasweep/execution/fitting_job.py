"""The job that fits trials of a classical method."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from dasweep.execution.base import WorkerConfig
from dasweep.execution.trial_job import TrialJob
from dasweep.identifiers import TrialId
from dasweep.methods import ClassicalMethod, FittingData
from dasweep.registry import PREDICTORS
from dasweep.storage import event_files
from dasweep.storage.records import TrialRecord


class ClassicalTrialConfig(NamedTuple):
    """The random `seed` and the `options` of one trial of a classical method."""

    seed: int
    options: Any  # an instance of the method's `Settings`

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.options)


@dataclass(frozen=True, eq=False)
class FittingJob(TrialJob):
    """Fits `trials` of `method`, one after the other, on the domains' samples."""

    trials: Mapping[TrialId, ClassicalTrialConfig]
    method: type[ClassicalMethod]
    target_prior: tuple[float, ...] | None

    def execute(self, worker: WorkerConfig) -> None:
        data = self.data
        source_rows, source_labels = data.read_rows(data.source.sample_path)
        held_out_rows, held_out_labels = data.read_rows(data.source.held_out_path)
        target_rows, _ = data.read_rows(data.target.sample_path)
        assert source_labels is not None and held_out_labels is not None
        method = self.method(
            FittingData(
                source_rows, source_labels, target_rows, len(data.classes), self.target_prior
            )
        )
        for trial, config in self.trials.items():
            start_time = time.monotonic()
            predictor = method.fit(config.options, config.seed)
            if type(predictor) not in PREDICTORS.values():  # no stored file may name a class
                raise TypeError(
                    f"fit must return a LinearPredictor, not {type(predictor).__name__}"
                )
            probabilities = predictor.predict_proba(target_rows, worker.device)
            error = None if np.isfinite(probabilities).all() else "the outputs were NaN or infinite"
            source_accuracy = None
            if len(held_out_labels) and not error:
                predicted = predictor.predict_proba(held_out_rows, worker.device).argmax(-1)
                source_accuracy = float((predicted == held_out_labels).mean())
            record = TrialRecord(
                settings=config.settings,
                parent=None,
                error=error,
                steps=[0],
                seconds=time.monotonic() - start_time,
                source_accuracy=source_accuracy,
                probabilities=probabilities,
                predicted_labels=probabilities.argmax(-1).astype(np.int16)[None],
                thread_count=worker.thread_count,
            )
            name = f"{trial.task} {trial}"
            with event_files.CurveWriter(
                self.run.get_curves_directory(trial), name, config.settings
            ) as writer:
                writer.add_scalars(0, {"score/source_accuracy": source_accuracy or np.nan})
            self.save_trial(trial, record, predictor)
