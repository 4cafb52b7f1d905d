"""The space in which target rows are compared: principal components of the target alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.kernel_predictor import embed_rows
from dasweep.engine.scaling import Scaler

COMPONENT_COUNT = 50  # accuracy is similar with 32 and with 100
RMS_NORM = 1.4  # of a projected row, beside the constant 1 that `embed_rows` appends


@dataclass(frozen=True)
class TargetEmbedding:
    """Maps preprocessed rows to unit vectors, through `scaler` and `projection`."""

    scaler: Scaler
    projection: np.ndarray

    @classmethod
    def fit(cls, rows: FeatureMatrix) -> Self:
        """Return the half-whitened principal components of the target's `rows`."""
        from sklearn.utils.extmath import randomized_svd  # slow to import

        scaler = Scaler.fit(ModelConfig(name="mlp"), [rows])
        component_count = min(COMPONENT_COUNT, *rows.shape)
        _, singular_values, axes = randomized_svd(
            scaler(rows), component_count, n_iter=3, random_state=0
        )
        singular_values = singular_values.clip(1e-3 * singular_values[0] + 1e-6)
        scale = RMS_NORM * np.sqrt(rows.shape[0] / singular_values.sum() / singular_values)
        return cls(scaler, (axes.T * scale).astype(np.float32))

    def transform(self, rows: FeatureMatrix) -> np.ndarray:
        """Return the embeddings `[row, unit]` of the preprocessed `rows`."""
        return embed_rows(self.scaler(rows), self.projection)
