"""Inference with stored trials, as a job on a worker's device."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dasweep.data.row_codec import read_row_stream, write_row_stream
from dasweep.data.split import UnlabeledSplit
from dasweep.engine.config import is_import_path
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.networks import custom
from dasweep.engine.predictor import predict_members
from dasweep.execution.base import Job, WorkerConfig
from dasweep.identifiers import TrialId
from dasweep.registry import load_predictor
from dasweep.storage.io import open_temporary_file
from dasweep.storage.run_directory import RunDirectory


@dataclass(frozen=True, eq=False)
class InferenceJob:
    """Writes the probabilities of `trials` for the rows at `input_path` to `output_path`."""

    run: RunDirectory
    trials: Sequence[TrialId]
    shape: Shape  # of a row
    input_path: Path
    output_path: Path
    network_names: Sequence[str]  # those that the sweep file names

    @property
    def title(self) -> str:
        """The job's name in messages and process titles."""
        return f"{self.trials[0].task} inference"

    @property
    def log_path(self) -> Path:
        """The file that receives the job's output and traceback."""
        return self.run.get_log_path(self.trials[0].task, "inference")

    def execute(self, worker: WorkerConfig) -> None:
        """Write each trial's probabilities for each chunk, computed on the device of `worker`."""
        for name in filter(is_import_path, self.network_names):
            custom.register_network(name)
        predictors = [load_predictor(self.run.get_weights_path(trial)) for trial in self.trials]
        with open_temporary_file(self.output_path) as output:
            for rows in read_row_stream(self.input_path, self.shape):
                for probabilities in predict_members(predictors, rows, worker.device):
                    np.save(output, probabilities)


@dataclass(frozen=True)
class InferenceClient:
    """The driver's side of inference jobs.

    Args:
        temporary_directory: A directory that the workers can read and write.
        network_names: The networks that the sweep file names.
        run_jobs: Runs jobs on the workers, and returns when they have ended.
    """

    temporary_directory: Path
    network_names: Sequence[str]
    run_jobs: Callable[[Sequence[Job]], None]

    def predict(
        self, run: RunDirectory, trials: Sequence[TrialId], split: UnlabeledSplit, shape: Shape
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield, for each chunk of `split`, the probabilities of `trials` of `run` by trial name.

        The rows of `split` have the `shape`.
        """
        input_path = self.temporary_directory / f"{uuid.uuid4().hex}.arrow"
        output_path = input_path.with_suffix(".npy")
        with open_temporary_file(input_path) as file:
            chunk_count = write_row_stream(file, split.iterate_contents())
        job = InferenceJob(run, trials, shape, input_path, output_path, self.network_names)
        self.run_jobs([job])
        input_path.unlink()
        with output_path.open("rb") as output:
            for _ in range(chunk_count):
                yield {str(trial): np.load(output) for trial in trials}
        output_path.unlink()
