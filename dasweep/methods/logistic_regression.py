"""Logistic regression on the source: a baseline that does not adapt."""

import warnings
from dataclasses import dataclass

import numpy as np

from dasweep.engine.config import Scaling, bounded_field
from dasweep.engine.feature_matrix import stack_rows
from dasweep.engine.scaling import Scaler
from dasweep.methods.classical import ABSENT_CLASS_LOGIT, ClassicalMethod, LinearPredictor

MAX_ITERATIONS = 100


class LogisticRegression(ClassicalMethod):
    """scikit-learn's L2-regularized multinomial logistic regression.

    The scaler is fitted on both domains, so that a feature that is nearly constant in the source
    cannot dominate in the target.
    """

    @dataclass(frozen=True)
    class Settings:
        """The input `scaling` and the L2 `penalty`."""

        scaling: Scaling = "auto"
        penalty: float = bounded_field(1.0, gt=0)  # on the squared weights, against the summed loss

    is_baseline = True

    def fit(self, settings: Settings, seed: int) -> LinearPredictor:
        from sklearn import exceptions, linear_model  # slow to import

        data = self.data
        scaler = Scaler.fit_kind(settings.scaling, stack_rows([data.source_rows, data.target_rows]))
        model = linear_model.LogisticRegression(alpha=settings.penalty, max_iter=MAX_ITERATIONS)
        with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
            model.fit(scaler(data.source_rows), data.source_labels)
        weight = np.zeros((data.source_rows.shape[1], data.class_count), np.float32)
        bias = np.full(data.class_count, ABSENT_CLASS_LOGIT, np.float32)
        bias[model.classes_] = 0
        # With two classes there is one row of coefficients, for the second class.
        fitted_classes = model.classes_[-len(model.coef_) :]
        weight[:, fitted_classes], bias[fitted_classes] = model.coef_.T, model.intercept_
        return LinearPredictor(scaler, weight, bias)
