"""The trials among which target labels can choose. Their weights are kept after a launch."""

import itertools
from collections.abc import Sequence

from dasweep.config.schema import SweepConfig
from dasweep.ensemble import Ensemble
from dasweep.identifiers import TrialId
from dasweep.selection.consensus import rank_trials
from dasweep.selection.result import SelectionResult

# Bounds the disk space of a run, and the size and inference time of a refined model.
MAX_CANDIDATES = 24


def list_candidates(sweep: SweepConfig, selection: SelectionResult) -> list[TrialId]:
    """Return the members of the label-free ensembles of `selection`, and each group's best trials.

    A `sweep` with several tasks or seeds and no `target_labels` keeps one trial of each group.
    """
    required = [*selection.baseline_members, *selection.adapted_members]
    candidates = dict.fromkeys([*required, *selection.best_trials.values()])
    if sweep.target_labels or len(sweep.tasks) == len(sweep.seeds) == 1:
        rankings = (rank_trials(selection.scores, group) for group in selection.best_trials)
        for trial in filter(None, itertools.chain(*itertools.zip_longest(*rankings))):
            if len(candidates) < MAX_CANDIDATES:
                candidates[trial] = None
    return list(candidates)


def list_baselines(
    sweep: SweepConfig, selection: SelectionResult, candidates: Sequence[TrialId]
) -> tuple[Ensemble, ...]:
    """Return the unadapted ensemble of `selection`, then each unadapted one of `candidates`.

    The groups of `sweep` determine which trials are unadapted.
    """
    trials = [trial for trial in candidates if sweep.groups[trial.group].method_class.is_baseline]
    baselines = (Ensemble.from_members([trial]) for trial in trials)
    return (selection.baseline_ensemble, *baselines) if trials else ()
