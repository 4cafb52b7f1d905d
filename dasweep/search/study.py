"""One Optuna study for each task, seed and group, asked and told a round at a time."""

import heapq
import itertools
import json
import math
import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from dasweep.config.schema import GroupConfig
from dasweep.config.search_space import SearchSpace
from dasweep.engine.rng import derive_seed
from dasweep.identifiers import TaskId, TrialId
from dasweep.storage.io import DamagedFile
from dasweep.storage.records import TrialRecord
from dasweep.storage.remote_path import download, upload
from dasweep.storage.run_directory import RunDirectory

# The sampler sees the best and the latest trials only, so that its cost does not grow.
BEST_HISTORY_LENGTH = 25  # TPE's own limit on the trials that it treats as good
LATEST_HISTORY_LENGTH = 100


def open_journal(path: Path) -> JournalStorage:
    """Open the journal at `path`. A killed launch may have left it locked, or truncated."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    local_path = download(path)
    local_path.parent.mkdir(parents=True, exist_ok=True)
    local_path.touch()
    content = local_path.read_bytes()
    complete_length = content.rfind(b"\n") + 1
    Path(f"{local_path}.lock").unlink(missing_ok=True)
    try:
        for line in content[:complete_length].splitlines():
            json.loads(line)  # Optuna skips an invalid last line, and would append to it
        os.truncate(local_path, complete_length)
        lock = JournalFileOpenLock(str(local_path))
        return JournalStorage(JournalFileBackend(str(local_path), lock))
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise DamagedFile.from_path(path) from error


class RoundStudy:
    """The search of `group` for one `task` and `seed`, stored in the `journal` of `run`.

    A study that has used up a `time_limit` resumes only under a longer one, or none.
    """

    def __init__(
        self,
        run: RunDirectory,
        journal: JournalStorage,
        task: TaskId,
        seed: int,
        group: GroupConfig,
        time_limit: float | None = None,
    ) -> None:
        self.time_limit = time_limit
        self.run, self.task, self.seed, self.group = run, task, seed, group
        self._study = optuna.create_study(
            storage=journal,
            study_name=f"{task}/{seed}/{group.name}",
            direction="maximize",
            load_if_exists=True,
        )
        self._trials = list(self._study.get_trials(deepcopy=False))
        used_time_limit = self._study.user_attrs.get("used_time_limit", 0)
        self._is_stopped = time_limit is not None and time_limit <= used_time_limit
        # A trial enters the journal before it runs, so a record without one means lost lines.
        if run.get_record_path(self.get_trial_id(len(self._trials))).exists():
            raise DamagedFile.from_path(run.journal)
        # The value that Optuna was told for each finished trial, in order. None unless complete.
        self.search_scores = {
            self.get_trial_id(trial.number): trial.value
            for trial in self._trials
            if trial.state.is_finished()
        }

    @property
    def remaining_trial_count(self) -> int:
        """The number of unfinished trials, or 0 once the time limit has stopped the study."""
        return 0 if self._is_stopped else self.group.trials - len(self.search_scores)

    @property
    def parent(self) -> TrialId | None:
        """The trial that this study's trials start from, once it is chosen."""
        number = self._study.user_attrs.get("parent")
        if number is None or self.group.parent is None:
            return None
        return TrialId(self.task, self.seed, self.group.parent, number)

    @parent.setter
    def parent(self, trial: TrialId) -> None:
        self._study.set_user_attr("parent", trial.number)
        upload(self.run.journal)

    def stop_at_time_limit(self) -> None:
        """Run no more trials under the current time limit."""
        self._study.set_user_attr("used_time_limit", self.time_limit)
        upload(self.run.journal)
        self._is_stopped = True

    def get_trial_id(self, trial_number: int) -> TrialId:
        """Return the id of this study's trial `trial_number`."""
        return TrialId(self.task, self.seed, self.group.name, trial_number)

    def get_round(self, trial_number: int) -> list[TrialId]:
        """Return the trials that have been suggested in the round of `trial_number`."""
        start = trial_number - trial_number % self.group.round
        return [self.get_trial_id(t.number) for t in self._trials[start : start + self.group.round]]

    def get_params(self, trial: TrialId) -> dict[str, Any]:
        """Return the values that were sampled for `trial`."""
        spaces = self.group.search_spaces
        return {
            name: json.loads(value) if spaces[name].distribution == "choice" else value
            for name, value in self._trials[trial.number].params.items()
        }

    def ask_round(self) -> list[TrialId]:
        """Return the current round's unfinished trials, after suggesting any that are missing."""
        finished_count, round_size = len(self.search_scores), self.group.round
        end = min(self.group.trials, (finished_count // round_size + 1) * round_size)
        trial_numbers = range(len(self._trials), end)
        for trial_number in trial_numbers:
            self._study.add_trial(self._suggest_trial(trial_number))
            self._trials.append(self._study.get_trials(deepcopy=False)[-1])
        if trial_numbers:
            upload(self.run.journal)
        return [
            trial for trial in self.get_round(finished_count) if trial not in self.search_scores
        ]

    def tell_round(
        self, scores: Mapping[TrialId, float | None], pruned_trials: Collection[TrialId] = ()
    ) -> None:
        """Report the `scores` of the current round's trials.

        The score is None for a trial that failed, and is ignored for `pruned_trials`.
        """
        for trial, score in scores.items():
            state = TrialState.FAIL if score is None else TrialState.COMPLETE
            if trial in pruned_trials:
                state, score = TrialState.PRUNED, None
            self._trials[trial.number] = self._study.tell(trial.number, score, state)
            self.search_scores[trial] = score
        upload(self.run.journal)

    def _suggest_trial(self, trial_number: int) -> FrozenTrial:
        # It is sampled in a separate study, so that the journal gains the trial in one line, and
        # with its own seed, so that it is the same wherever a launch was interrupted.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=self.group.round,
            multivariate=True,
            constant_liar=True,
            seed=derive_seed(self.seed, str(self.task), self.group.name, trial_number),
        )
        older_trials = (t for t in self._trials[:-LATEST_HISTORY_LENGTH] if t.values)
        best_trials = heapq.nlargest(BEST_HISTORY_LENGTH, older_trials, key=lambda t: t.values[0])
        history = optuna.create_study(sampler=sampler, direction="maximize")
        history.add_trials([*best_trials, *self._trials[-LATEST_HISTORY_LENGTH:]])
        distributions = {k: _build_distribution(v) for k, v in self.group.search_spaces.items()}
        choices = [getattr(distribution, "choices", ()) for distribution in distributions.values()]
        if math.prod(map(len, choices)) == self.group.trials:  # a grid: each combination runs once
            combination = next(itertools.islice(itertools.product(*choices), trial_number, None))
            history.enqueue_trial(dict(zip(distributions, combination, strict=True)))
        history.ask(distributions)
        return history.get_trials(deepcopy=False)[-1]


def load_records(studies: Iterable[RoundStudy]) -> dict[TrialId, TrialRecord]:
    """Return the records of the finished trials of `studies`."""
    return {t: TrialRecord.load(study.run, t) for study in studies for t in study.search_scores}


def _build_distribution(space: SearchSpace) -> BaseDistribution:
    if space.distribution == "choice":  # as JSON, since Optuna cannot store a mapping
        return CategoricalDistribution([json.dumps(value) for value in space.values])
    low, high = space.values
    return FloatDistribution(low, high, log=space.distribution == "log_uniform")
