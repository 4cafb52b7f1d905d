"""Gradient-boosted trees on the source (LightGBM): a baseline that does not adapt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from dasweep.engine.config import bounded_field
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.predictor import CPU, Exported, Predictor
from dasweep.engine.scaling import Scaler
from dasweep.methods.classical import ClassicalMethod

MAX_TREE_COUNT = 2000  # an iteration adds one tree for each class


@dataclass(frozen=True)
class TreePredictor(Predictor):
    """The LightGBM model whose text format is `model_text`."""

    scaler: Scaler
    model_text: str

    stored_name = "lightgbm"

    def predict_scaled(self, scaled_rows: FeatureMatrix, device: torch.device = CPU) -> np.ndarray:
        thread_count = torch.get_num_threads()
        probabilities = self._booster.predict(_convert_rows(scaled_rows), num_threads=thread_count)
        return probabilities.astype(np.float32)

    def export_parameters(self) -> Exported:
        return {}, {"model_text": np.frombuffer(self.model_text.encode(), np.uint8)}

    @classmethod
    def from_parameters(
        cls, scaler: Scaler, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        return cls(scaler, arrays["model_text"].tobytes().decode())

    @cached_property
    def _booster(self) -> Any:
        import lightgbm  # slow to import

        return lightgbm.Booster(model_str=self.model_text)


class BoostedTrees(ClassicalMethod):
    """LightGBM's multiclass boosting, on unscaled rows."""

    @dataclass(frozen=True)
    class Settings:
        """LightGBM's `iterations`, `learning_rate`, `leaves` per tree and `extra_trees`."""

        iterations: int = bounded_field(100, ge=1, le=MAX_TREE_COUNT)
        learning_rate: float = bounded_field(0.1, gt=0)
        leaves: int = bounded_field(12, ge=2, le=4096)
        extra_trees: bool = False  # random split thresholds

    is_baseline = True

    def fit(self, settings: Settings, seed: int) -> TreePredictor:
        import lightgbm  # slow to import

        data = self.data
        parameters = {
            "objective": "multiclass",
            "num_class": data.class_count,
            "learning_rate": settings.learning_rate,
            "num_leaves": settings.leaves,
            "extra_trees": settings.extra_trees,
            "feature_fraction": min(0.5, 3 / math.sqrt(data.source_rows.shape[1])),
            "min_data_in_leaf": 10,
            "lambda_l2": 1.0,  # bounds the leaf values of a rare class
            "max_bin": 63,
            "seed": seed % 2**31,
            "num_threads": 1,  # the result depends on it
            "verbose": -1,
        }
        iteration_count = min(settings.iterations, math.ceil(MAX_TREE_COUNT / data.class_count))
        dataset = lightgbm.Dataset(_convert_rows(data.source_rows), data.source_labels)
        booster = lightgbm.train(parameters, dataset, iteration_count)
        return TreePredictor(Scaler.fit_kind("none", data.source_rows), booster.model_to_string())


def _convert_rows(rows: FeatureMatrix) -> Any:
    """LightGBM takes sparse matrices, not sparse arrays."""
    rows = rows.astype(np.float32, copy=False)
    return sparse.csr_matrix(rows) if sparse.issparse(rows) else rows
