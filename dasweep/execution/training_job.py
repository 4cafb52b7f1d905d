"""The job that trains one pack: it writes the pack's curves, checkpoint and records."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import torch

from dasweep.data.streaming import open_local_shards
from dasweep.engine.config import TrialConfig, is_import_path
from dasweep.engine.distributed import DistributedContext
from dasweep.engine.networks import custom
from dasweep.engine.predictor import TorchPredictor
from dasweep.engine.rng import derive_seed
from dasweep.engine.trainer import EvaluationResult, Trainer
from dasweep.engine.training_data import DomainData, Shard, TrainingData, build_batch
from dasweep.execution.base import WorkerConfig
from dasweep.execution.trial_job import TrialJob
from dasweep.identifiers import PackPosition, TrialId
from dasweep.selection.consensus import compute_confidence_scores
from dasweep.storage.event_files import CurveWriter
from dasweep.storage.records import TrialRecord, load_safetensors, save_safetensors
from dasweep.storage.run_directory import RunDirectory

EVALUATION_COUNT = 10  # in a full run; a rung has one, at its end


@dataclass
class TrainingHistory:
    """A pack's evaluations so far."""

    seconds: float = 0.0
    steps: list[int] = field(default_factory=list)
    scalars: list[list[dict[str, float]]] = field(default_factory=list)  # [evaluation][trial][tag]
    predicted_labels: list[np.ndarray] = field(default_factory=list)  # [evaluation][trial, row]

    def append(self, evaluation: EvaluationResult) -> None:
        """Add `evaluation` at the end."""
        self.steps.append(evaluation.step)
        self.predicted_labels.append(evaluation.target.argmax(-1).astype(np.int16))
        self.scalars.append([])
        for index, probabilities in enumerate(evaluation.target):
            scores = compute_confidence_scores(probabilities)
            scores["source_accuracy"] = float(evaluation.source_accuracy[index])
            losses = {f"loss/{k}": float(loss[index]) for k, loss in evaluation.losses.items()}
            self.scalars[-1].append(losses | {f"score/{k}": v for k, v in scores.items()})

    def find_divergence(self, trial_index: int) -> str | None:
        """Return an error message if the trial at `trial_index` has diverged."""
        for step, scalars in zip(self.steps, self.scalars, strict=True):
            values = scalars[trial_index]
            if not np.isfinite(values["loss/total"] + values["score/entropy"]):
                return f"the loss was NaN or infinite by step {step}"
        return None


@dataclass(frozen=True, eq=False)
class TrainingJob(TrialJob):
    """Trains `trials` as one pack, starting from the weights of `parent` if there is one."""

    trials: Mapping[TrialId, TrialConfig]
    target_prior: tuple[float, ...] | None
    parent: TrialId | None
    checkpoint_seconds: float
    rung: int | None = None  # set for a shortened run, which only decides what is pruned
    # If set, the job's one trial trains among copies of itself, and rounds as in such a pack.
    pack_position: PackPosition | None = None

    @property
    def record_run(self) -> RunDirectory:
        if self.rung is None:
            return self.run
        return RunDirectory(
            self.run.get_records_directory(self.first_trial.task) / f"rung-{self.rung}"
        )

    @property
    def pack_indices(self) -> dict[TrialId, int]:
        """Each trial's index in the pack."""
        first_index = self.pack_position.trial_index if self.pack_position else 0
        return {trial: index for index, trial in enumerate(self.trials, first_index)}

    def execute(self, worker: WorkerConfig) -> None:
        context = DistributedContext(worker.device, graphs=worker.resources.cuda_graphs)
        self.train(open_local_shards(self.data, worker.resources.cache_mb), context)

    def train(self, shards: Mapping[str, Shard], context: DistributedContext) -> None:
        """Train on this worker's `shards`. Every worker of `context` calls this; rank 0 writes."""
        torch.set_flush_denormal(True)  # Adam's moments for rare features decay into denormals
        try:
            start_time = time.monotonic()
            trainer = self._build_trainer(shards, context)
            history = self._load_checkpoint(trainer)
            if context.rank == 0:
                self._train_and_record(trainer, history, start_time - history.seconds)
            else:
                for _ in trainer.run():
                    pass
        finally:
            torch.set_flush_denormal(False)

    def build_training_data(self, shards: Mapping[str, Shard]) -> TrainingData:
        """Return the engine's view of the task, with this worker's `shards`."""
        data = self.data
        domains = {
            name: DomainData(
                shards[name], domain.row_count, build_batch(*data.read_rows(domain.sample_path))
            )
            for name, domain in data.domains.items()
        }
        held_out_rows, held_out_labels = data.read_rows(data.source.held_out_path)
        assert held_out_labels is not None
        counts = dict(zip(map(str, data.classes), data.class_counts, strict=True))
        seed = derive_seed(self.first_trial.seed, str(self.first_trial.task))
        return TrainingData(
            domains,
            data.codec.shape,
            held_out_rows,
            held_out_labels,
            counts,
            seed,
            self.target_prior,
        )

    def _build_trainer(self, shards: Mapping[str, Shard], context: DistributedContext) -> Trainer:
        copy_count = self.pack_position.pack_size if self.pack_position else 1
        configs = list(self.trials.values()) * copy_count
        if is_import_path(configs[0].model.name):
            custom.register_network(configs[0].model.name)
        parent = None
        if self.parent:
            parent = TorchPredictor.restore(
                *load_safetensors(self.run.get_weights_path(self.parent))
            )
        evaluation_count = EVALUATION_COUNT if self.rung is None else 1
        data = self.build_training_data(shards)
        return Trainer(configs, data, context, parent, evaluation_count=evaluation_count)

    def _train_and_record(
        self, trainer: Trainer, history: TrainingHistory, start_time: float
    ) -> None:
        checkpoint_time = time.monotonic()
        with ExitStack() as stack:
            writers = {
                self.pack_indices[t]: stack.enter_context(
                    CurveWriter(self.run.get_curves_directory(t), f"{t.task} {t}", c.settings)
                )
                for t, c in self.trials.items()
            }
            for step, scalars in zip(history.steps, history.scalars, strict=True):
                _write_curves(writers, step, scalars, {})
            for evaluation in trainer.run():
                history.seconds = time.monotonic() - start_time
                if evaluation:
                    history.append(evaluation)
                    _write_curves(writers, evaluation.step, history.scalars[-1], evaluation.images)
                    if evaluation.step == trainer.steps:
                        break
                if time.monotonic() - checkpoint_time >= self.checkpoint_seconds:
                    self._save_checkpoint(trainer, history)
                    checkpoint_time = time.monotonic()
        assert evaluation
        self._save_records(trainer, history, evaluation)

    def _save_records(
        self, trainer: Trainer, history: TrainingHistory, evaluation: EvaluationResult
    ) -> None:
        predicted_labels = np.stack(history.predicted_labels, 1)
        predictors = trainer.build_predictors()
        for trial, index in self.pack_indices.items():
            error = history.find_divergence(index)
            accuracy = float(evaluation.source_accuracy[index])
            record = TrialRecord(
                settings=self.trials[trial].settings,
                parent=str(self.parent) if self.parent else None,
                error=error,
                steps=history.steps,
                seconds=history.seconds / len(self.trials),
                source_accuracy=None if error or np.isnan(accuracy) else accuracy,
                probabilities=evaluation.target[index],
                predicted_labels=predicted_labels[index],
                pack_position=[index, len(predictors)],
                thread_count=torch.get_num_threads(),
            )
            self.save_trial(trial, record, predictors[index] if self.rung is None else None)
        self.record_run.get_checkpoint_path(self.first_trial).unlink(missing_ok=True)

    def _save_checkpoint(self, trainer: Trainer, history: TrainingHistory) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in trainer.state_dict().items()}
        arrays["votes"] = np.array(history.predicted_labels, np.int16)
        values = {"seconds": history.seconds, "steps": history.steps, "points": history.scalars}
        values["trials"] = list(map(str, self.trials))
        save_safetensors(self.record_run.get_checkpoint_path(self.first_trial), values, arrays)

    def _load_checkpoint(self, trainer: Trainer) -> TrainingHistory:
        """A checkpoint of other trials or of another release is ignored: training restarts."""
        path = self.record_run.get_checkpoint_path(self.first_trial)
        if not path.exists():
            return TrainingHistory()
        values, arrays = load_safetensors(path)
        predicted_labels = list(arrays.pop("votes"))
        has_same_trials = values["trials"] == list(map(str, self.trials))
        if not has_same_trials or arrays.keys() != trainer.state_dict().keys():
            return TrainingHistory()
        trainer.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return TrainingHistory(
            values["seconds"], values["steps"], values["points"], predicted_labels
        )


def _write_curves(
    writers: Mapping[int, CurveWriter],
    step: int,
    scalars: Sequence[Mapping[str, float]],
    images: Mapping[str, np.ndarray],
) -> None:
    for index, writer in writers.items():
        writer.add_scalars(step, scalars[index])
        for tag, pack_images in images.items():
            writer.add_images(step, tag, pack_images[index])
