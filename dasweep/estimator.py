"""`dasweep adapt` as a scikit-learn classifier."""

import io
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dasweep.api import Run
from dasweep.auto_sweep import run_auto_sweep
from dasweep.config.document import format_overrides
from dasweep.data.saved_inputs import save_source, save_target
from dasweep.errors import BadInput
from dasweep.execution.backends import LocalBackend


class DomainAdaptationClassifier(ClassifierMixin, BaseEstimator):
    """Sweeps domain-adaptation methods in this process, and predicts with the delivered model.

    Args:
        metric: What to maximize: `accuracy`, `balanced_accuracy`, `macro_f1` or `roc_auc`.
        time_limit: For the search, in seconds.
        settings: Overrides of the sweep, such as `{"train.steps": 100}`.
        random_state: The sweep's seed. None counts as 0.
        verbose: Whether `fit` prints its progress and its summary.

    Attributes:
        classes_: The classes, sorted.
        model_: The delivered `dasweep.Model`. It predicts indices into `classes_`.
        leaderboard_: A data frame with a row for each trial.
        summary_: A data frame whose `delivered` entry has the verdict.
    """

    def __init__(
        self,
        metric: str = "accuracy",
        time_limit: float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | None = 0,
        verbose: bool = True,
    ) -> None:
        self.metric = metric
        self.time_limit = time_limit
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, X_target: Any = None) -> Self:
        """Learn from the rows `X` with the labels `y` to predict the unlabeled `X_target`.

        Each is a data frame, an array, a sparse matrix or a list of texts. Without `X_target`, the
        target is `X` itself.
        """
        y = validate_data(self, y=y)
        X = self._validate_rows(X, reset=True)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class, and a classifier needs two or more")
        X_target = X if X_target is None else self._validate_rows(X_target, reset=False)
        settings = {
            "metric": self.metric,
            "time_limit": self.time_limit,
            "seed": self.random_state or 0,
        }
        overrides = format_overrides({**settings, **(self.settings or {})})
        output = nullcontext() if self.verbose else redirect_stdout(io.StringIO())
        with tempfile.TemporaryDirectory() as directory, output:
            inputs, run = Path(directory, "inputs"), Run(Path(directory, "run"))
            try:
                source_paths, label, dropped_names = save_source(X, labels, inputs)
                if dropped_names:
                    warnings.warn(
                        f"X's columns {dropped_names} encode y, and are left out", stacklevel=2
                    )
                paths = [*source_paths, save_target(X_target, inputs)]
                backend = LocalBackend.IN_PROCESS
                run_auto_sweep(paths, {"label": label}, None, overrides, Path(run.path), backend)
            except BadInput as error:
                raise ValueError(str(error)) from None
            self.model_, self.leaderboard_, self.summary_ = (
                run.model(),
                run.leaderboard(),
                run.summary(),
            )
            print("Above, classes are indices into classes_, and the run's directory is temporary.")
            print("To keep a run and its report, use dasweep.adapt.")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the class of each row of `X`."""
        probabilities = self.predict_proba(X)
        return self.classes_[self.model_.ensemble.predict_labels(probabilities)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities `[row, class]` of `X`, in the order of `classes_`."""
        check_is_fitted(self)
        return self.model_.predict_proba(self._validate_rows(X, reset=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_rows(self, X: Any, reset: bool) -> Any:
        """Data frames and lists of texts go to dasweep's readers as they are."""
        if isinstance(X, list | tuple | pd.Series) and isinstance(next(iter(X), None), str):
            return list(X)
        is_frame = hasattr(X, "columns")
        return validate_data(self, X, reset=reset, skip_check_array=is_frame, accept_sparse="csr")
