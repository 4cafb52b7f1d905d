"""The statistics behind the report's charts."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

COMPARABLE_TRIALS = ["task", "seed", "group"]
MIN_TRIAL_COUNT = 20  # PED-ANOVA's documentation asks for 5 trials in the top quantile
TOP_QUANTILE = 0.25
PERMUTATION_COUNT = 19  # a permutation test at the 5% level
MAX_CHOICE_COUNT = 3  # a float hyperparameter with more distinct values is continuous


def list_searched_columns(leaderboard: pd.DataFrame) -> list[str]:
    """Return the `param_` columns of `leaderboard` that vary within a task, seed and group."""
    columns = leaderboard.filter(regex="^param_").columns
    value_counts = leaderboard.groupby(COMPARABLE_TRIALS)[columns].nunique().max()
    return list(columns[value_counts > 1])


def compute_importances(leaderboard: pd.DataFrame, outcome: str) -> pd.Series:
    """Return Optuna's PED-ANOVA importance of hyperparameters for the column `outcome`.

    The index is "group: hyperparameter", and the values are fractions of the group's total. A
    hyperparameter is left out unless it beats its importance under every random permutation of
    `outcome`, since even noise has a most important hyperparameter.
    `leaderboard` has a row for each trial.
    """
    leaderboard = leaderboard.dropna(subset=outcome)
    importances = {}
    for group, trials in leaderboard.groupby("group", sort=False):
        if len(trials) >= MIN_TRIAL_COUNT:
            for column, value in _compute_group_importances(trials, outcome).items():
                importances[f"{group}: {column.removeprefix('param_')}"] = value
    return pd.Series(importances, dtype=float).sort_values()


def compute_tsne(features: np.ndarray) -> np.ndarray:
    """Return the two-dimensional t-SNE embedding of `features[row, component]`."""
    from sklearn.manifold import TSNE  # slow to import

    perplexity = min(30, (len(features) - 1) / 3)
    initial = np.random.default_rng(0).normal(0, 1e-4, (len(features), 2))
    tsne = TSNE(perplexity=perplexity, max_iter=400, init=initial, angle=0.7)
    return tsne.fit_transform(features)


def _compute_group_importances(trials: pd.DataFrame, outcome: str) -> dict[str, float]:
    from optuna.importance import PedAnovaImportanceEvaluator

    columns = list_searched_columns(trials)
    ranks = trials.groupby(COMPARABLE_TRIALS)[outcome].rank(pct=True, ascending=False).to_numpy()
    if not columns or not trials.groupby(COMPARABLE_TRIALS)[outcome].std().any():
        return {}
    study = _build_study(trials[columns])
    evaluator = PedAnovaImportanceEvaluator(target_quantile=TOP_QUANTILE)

    def evaluate(losses: np.ndarray, names: list[str]) -> dict[str, float]:
        with warnings.catch_warnings(action="ignore"):  # that lower `target` values are better
            return evaluator.evaluate(study, names, target=lambda trial: losses[trial.number])

    random, importances = np.random.default_rng(0), evaluate(ranks, columns)
    significant = columns
    for _ in range(PERMUTATION_COUNT):
        permuted = evaluate(random.permutation(ranks), significant)
        significant = [name for name in significant if importances[name] > permuted[name]]
    return {name: importances[name] / sum(importances.values()) for name in significant}


def _build_study(hyperparameters: pd.DataFrame) -> Any:
    """An in-memory study. Continuous values become quantiles, so their scale has no effect."""
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    values = hyperparameters.copy()
    distributions: dict[str, BaseDistribution] = {}
    for name, column in hyperparameters.items():
        if column.dtype.kind == "f" and column.nunique() > MAX_CHOICE_COUNT:
            values[name] = column.rank(pct=True, na_option="top")
            distributions[name] = FloatDistribution(0, 1)
        else:
            values[name], choices = pd.factorize(column, use_na_sentinel=False)
            distributions[name] = CategoricalDistribution(range(len(choices)))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(params=params, distributions=distributions, value=0)
        for params in values.to_dict("records")
    )
    return study
