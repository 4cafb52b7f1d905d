"""The interface of a label-free score of trials, and the built-in one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

import numpy as np

from dasweep.identifiers import TrialId
from dasweep.selection import consensus
from dasweep.selection.config import DEFAULT_CONFIG, SelectionConfig
from dasweep.selection.diagnostics import ShiftDiagnostics
from dasweep.storage.records import Records


class Scorer(ABC):
    """Maps stored outputs to one score for each trial. Higher is better."""

    @abstractmethod
    def score_trials(
        self, records: Records, reference_trials: Collection[TrialId], diagnostics: ShiftDiagnostics
    ) -> Mapping[TrialId, float]:
        """Return a score for each trial of `records`, all of which are complete.

        Args:
            records: The trials' outputs on the target's sample.
            reference_trials: The trials that a relative score may compare with. During the search
                they are the group's first round, so that a trial's score never changes.
            diagnostics: The task's shift statistics, such as the target's kNN graph.
        """

    def score_evaluations(
        self, records: Records, reference_trials: Collection[TrialId], diagnostics: ShiftDiagnostics
    ) -> Mapping[TrialId, np.ndarray]:
        """Return the scores at each trial's last evaluations, for TensorBoard: by default one.

        `records`, `reference_trials` and `diagnostics` are as for `score_trials`.
        """
        scores = self.score_trials(records, reference_trials, diagnostics)
        return {trial: np.array([score]) for trial, score in scores.items()}


class ConsensusScorer(Scorer):
    """The fraction of rows on which a trial agrees with the consensus of the reference trials."""

    def __init__(self, config: SelectionConfig = DEFAULT_CONFIG) -> None:
        self.config = config

    def score_trials(
        self, records: Records, reference_trials: Collection[TrialId], diagnostics: ShiftDiagnostics
    ) -> Mapping[TrialId, float]:
        curves = self.score_evaluations(records, reference_trials, diagnostics)
        return {trial: float(curve[-1]) for trial, curve in curves.items()}

    def score_evaluations(
        self, records: Records, reference_trials: Collection[TrialId], diagnostics: ShiftDiagnostics
    ) -> Mapping[TrialId, np.ndarray]:
        labels = consensus.compute_consensus_labels(
            records, diagnostics, reference_trials, self.config
        )
        return {t: (record.predicted_labels == labels).mean(-1) for t, record in records.items()}


# By their names in sweep files.
SCORERS: dict[str, type[Scorer]] = {"consensus": ConsensusScorer}
