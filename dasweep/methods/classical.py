"""The base class of methods that fit a predictor directly, without the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import softmax

from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.predictor import CPU, Exported, Predictor
from dasweep.engine.scaling import Scaler

ABSENT_CLASS_LOGIT = -1e4  # for a class without a row in the source's sample


@dataclass(frozen=True)
class FittingData:
    """The rows that a classical method fits on: a sample of at most 10,000 of each domain."""

    source_rows: FeatureMatrix
    source_labels: np.ndarray  # class indices
    target_rows: FeatureMatrix
    class_count: int
    target_prior: tuple[float, ...] | None = None  # the estimated class prior, if there is one

    @property
    def source_prior(self) -> np.ndarray:
        """The fraction of the source's rows in each class."""
        return np.bincount(self.source_labels, minlength=self.class_count) / len(self.source_labels)


class ClassicalMethod(ABC):
    """A method that returns a `Predictor`. Its trials are searched and selected like any other.

    `Settings` is a frozen dataclass, whose fields are keys of the sweep file. `is_baseline` marks
    a method that does not adapt. One instance fits all the trials of a job, and can cache work.

    Args:
        data: The rows to fit on.
    """

    Settings: ClassVar[type]
    is_baseline: ClassVar[bool] = False

    def __init__(self, data: FittingData) -> None:
        self.data = data

    @abstractmethod
    def fit(self, settings: Any, seed: int) -> Predictor:
        """Return the predictor for the target, given a trial's `settings` and random `seed`."""


@dataclass(frozen=True)
class LinearPredictor(Predictor):
    """softmax(scaler(rows) @ weight + bias), with `weight[feature, class]` and `bias[class]`."""

    scaler: Scaler
    weight: np.ndarray
    bias: np.ndarray

    stored_name = "linear"

    def predict_scaled(self, scaled_rows: FeatureMatrix, device: torch.device = CPU) -> np.ndarray:
        return softmax(scaled_rows @ self.weight + self.bias, -1).astype(np.float32)

    def export_parameters(self) -> Exported:
        return {}, {"weight": self.weight, "bias": self.bias}

    @classmethod
    def from_parameters(
        cls, scaler: Scaler, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        return cls(scaler, arrays["weight"], arrays["bias"])
