"""Deep CORAL: correlation alignment."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from dasweep.engine.config import bounded_field
from dasweep.engine.pack import TrainingStep
from dasweep.engine.types import Features, PerTrial
from dasweep.methods.base import LossTerm, Method
from dasweep.methods.source_only import compute_source_loss


class DeepCoral(Method):
    """Minimizes source + λ ‖Cₛ − Cₜ‖² / 4d², for the covariances C of the d features.

    Settings:
        coral_weight: λ.

    Sun and Saenko (2016), "Deep CORAL: Correlation Alignment for Deep Domain Adaptation".
    """

    @dataclass(frozen=True)
    class Settings:
        coral_weight: float = bounded_field(1.0, ge=0)

    defaults = {"match_shares": True}

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield compute_source_loss(step)
        source, target = (_center_features(step.passes[name].features) for name in self.domains)
        loss = _compute_covariance_distance(source, target) / (4 * source.shape[-1] ** 2)
        yield LossTerm("coral", loss, self.pack.get_hyperparameter("coral_weight"))


def _center_features(features: Features) -> Features:
    """Return X such that Xᵀ X is the covariance of `features`."""
    return (features - features.mean(1, keepdim=True)) / (features.shape[1] - 1) ** 0.5


def _compute_covariance_distance(source: Features, target: Features) -> PerTrial:
    """Return ‖Sᵀ S − Tᵀ T‖². For wide features, it is computed from the rows' Gram matrices."""
    _, row_count, feature_count = source.shape
    if feature_count <= 2 * row_count:
        return _sum_squares(source.mT @ source - target.mT @ target)
    within = _sum_squares(source @ source.mT) + _sum_squares(target @ target.mT)
    return within - 2 * _sum_squares(source @ target.mT)


def _sum_squares(matrices: Tensor) -> PerTrial:
    return matrices.square().sum((1, 2))
