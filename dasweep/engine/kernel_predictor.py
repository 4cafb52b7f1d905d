"""A predictor that is linear in the RBF kernel between a row and a few stored rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax

from dasweep.engine.feature_matrix import FeatureMatrix
from dasweep.engine.predictor import CPU, Exported, Predictor
from dasweep.engine.scaling import Scaler


def embed_rows(scaled_rows: FeatureMatrix, projection: np.ndarray) -> np.ndarray:
    """Return unit vectors `[row, unit]`: `scaled_rows` times `projection`, and a constant 1.

    The constant keeps a row's distance from the origin, which normalization would discard.
    """
    projected = scaled_rows @ projection
    extended = np.column_stack([projected, np.ones(len(projected), np.float32)])
    return extended / np.linalg.norm(extended, axis=1, keepdims=True)


def compute_kernel(embeddings: np.ndarray, centers: np.ndarray, gamma: float) -> np.ndarray:
    """Return exp(-`gamma` * squared distance) between the unit `embeddings` and `centers`."""
    return np.exp(2 * gamma * (embeddings @ centers.T - 1))


@dataclass(frozen=True)
class KernelPredictor(Predictor):
    """softmax(kernel(embedded rows, centers) @ coefficients).

    Args:
        scaler: Scales the rows.
        projection: `[feature, unit - 1]`, for `embed_rows`.
        centers: `[center, unit]`, embedded rows.
        gamma: The kernel's inverse squared bandwidth.
        coefficients: `[center, class]`.
    """

    scaler: Scaler
    projection: np.ndarray
    centers: np.ndarray
    gamma: float
    coefficients: np.ndarray

    stored_name = "kernel"

    def predict_scaled(self, scaled_rows: FeatureMatrix, device: torch.device = CPU) -> np.ndarray:
        kernel = compute_kernel(embed_rows(scaled_rows, self.projection), self.centers, self.gamma)
        return softmax(kernel @ self.coefficients, -1).astype(np.float32)

    def export_parameters(self) -> Exported:
        names = "projection", "centers", "coefficients"
        return {"gamma": self.gamma}, {name: getattr(self, name) for name in names}

    @classmethod
    def from_parameters(
        cls, scaler: Scaler, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        projection, centers = arrays["projection"], arrays["centers"]
        return cls(scaler, projection, centers, values["gamma"], arrays["coefficients"])
