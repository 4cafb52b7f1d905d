"""The step between selection and export: from a label-free selection to a refined one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dasweep.config.schema import SweepConfig
from dasweep.data.cache import get_sample_indices
from dasweep.data.prepared import PreparedTask
from dasweep.data.split import UnlabeledSplit
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.engine.kernel_predictor import KernelPredictor
from dasweep.ensemble import Ensemble
from dasweep.execution.inference_job import InferenceClient
from dasweep.identifiers import TaskId, TrialId
from dasweep.refinement import store
from dasweep.refinement.candidates import list_baselines, list_candidates
from dasweep.refinement.embedding import TargetEmbedding
from dasweep.refinement.estimation import estimate_performance
from dasweep.refinement.fitting import (
    CORRECTION,
    KERNEL_GAMMA,
    CandidateOutputs,
    RefinedModel,
    RefinementProblem,
)
from dasweep.refinement.sampling import compute_sampling_weights
from dasweep.selection.result import Refinement, SelectionResult
from dasweep.storage.records import save_safetensors
from dasweep.storage.run_directory import RunDirectory

MAX_SAMPLE_ROWS = 3000  # unlabeled rows, for the class prior and the mean confidence
CORRECTION_GROUP = "refined"


@dataclass(frozen=True)
class TaskRefiner:
    """Refines the selections of one task with the target labels that its run stores.

    Args:
        run: Holds the labels and the trials' weights, and receives the kernel term's.
        sweep: The whole sweep.
        task: The task's name.
        target: All rows of the target's training split.
        prepared: The task's samples.
        inference: Runs the candidates on the labeled rows.
    """

    run: RunDirectory
    sweep: SweepConfig
    task: TaskId
    target: UnlabeledSplit
    prepared: PreparedTask
    inference: InferenceClient

    def refine_selection(self, selection: SelectionResult) -> SelectionResult:
        """Return `selection` with a model that is fitted on the labels. Without any, it is kept."""
        if not (self.labels and selection.members):
            return selection
        rows = np.array(list(self.labels))
        problem = self._build_problem(selection)
        model = problem.fit_model(np.arange(len(rows)))
        weights, note = compute_sampling_weights(store.load_design(self.run, self.task), rows)
        unlabeled_count = self.target.metadata.row_count - len(rows) or len(rows)
        estimates = {
            f"estimated_{name}{suffix}": value
            for name, estimate in estimate_performance(
                problem, model, weights, unlabeled_count
            ).items()
            for suffix, value in zip(("", "_low", "_high"), estimate, strict=True)
        }
        decision = selection.decision
        return replace(
            selection,
            decision=decision._replace(reason=f"Without your labels: {decision.reason}"),
            delivered_ensemble=self._save_correction(model, selection.members[0].seed),
            refinement=Refinement(
                tuple(self.labels), selection.delivered_ensemble, estimates, note
            ),
        )

    def _build_problem(self, selection: SelectionResult) -> RefinementProblem:
        trials = list_candidates(self.sweep, selection)
        trials = [trial for trial in trials if self.run.get_weights_path(trial).exists()]
        sample_rows, _ = self.prepared.read_rows(self.prepared.target.sample_path)
        is_labeled = np.isin(get_sample_indices(self.prepared.target), list(self.labels))
        indices = np.flatnonzero(~is_labeled | is_labeled.all())
        indices = np.random.default_rng(0).permutation(indices)[:MAX_SAMPLE_ROWS]
        sample = CandidateOutputs(
            {str(trial): selection.records[trial].probabilities[indices] for trial in trials},
            self._embedding.transform(sample_rows[indices]),
        )
        return RefinementProblem(
            sample=sample,
            labeled=self._predict_labeled_rows(trials, self.prepared.codec.shape),
            labels=np.array(list(self.labels.values())),
            label_free_ensemble=selection.delivered_ensemble,
            baselines=list_baselines(self.sweep, selection, trials),
            source_prior=self.prepared.source_prior,
            metric=self.sweep.metric,
        )

    @cached_property
    def labels(self) -> Mapping[int, int]:
        """The class index of each labeled row, in the order of the rows."""
        return store.load_labels(self.run, self.task)

    @cached_property
    def _embedding(self) -> TargetEmbedding:
        return TargetEmbedding.fit(self.prepared.read_rows(self.prepared.target.sample_path)[0])

    def _predict_labeled_rows(self, trials: list[TrialId], shape: Shape) -> CandidateOutputs:
        chunks = list(_select_rows(self.target, np.array(list(self.labels))))
        split = UnlabeledSplit(self.target.metadata, lambda: iter(chunks))
        outputs = list(self.inference.predict(self.run, trials, split, shape))
        return CandidateOutputs(
            {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]},
            np.concatenate([self._embedding.transform(chunk) for chunk in chunks]),
        )

    def _save_correction(self, model: RefinedModel, seed: int) -> Ensemble:
        """Store the kernel term like a trial's weights, and return the ensemble that names it."""
        group = CORRECTION_GROUP
        while group in self.sweep.groups:
            group += "+"
        trial, embedding = TrialId(self.task, seed, group, 0), self._embedding
        predictor = KernelPredictor(
            embedding.scaler, embedding.projection, model.centers, KERNEL_GAMMA, model.coefficients
        )
        save_safetensors(self.run.get_weights_path(trial), *predictor.export())
        weights = dict(model.ensemble.weights)
        weights[str(trial)] = weights.pop(CORRECTION)
        return replace(model.ensemble, weights=weights, correction=str(trial))


def _select_rows(split: UnlabeledSplit, indices: np.ndarray) -> Iterator[FeatureMatrix]:
    """Yield the rows of `split` at the sorted `indices`, a chunk at a time."""
    start = 0
    for rows in split.iterate_contents():
        stop = start + rows.shape[0]
        if len(chunk_indices := indices[(start <= indices) & (indices < stop)]):
            yield rows[chunk_indices - start]
        start = stop
