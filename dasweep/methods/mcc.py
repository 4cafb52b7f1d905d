"""MCC: minimum class confusion."""

from collections.abc import Iterator
from dataclasses import dataclass

from dasweep.engine.config import bounded_field
from dasweep.engine.losses import log_softmax
from dasweep.engine.pack import TrainingStep
from dasweep.methods.base import LossTerm, Method
from dasweep.methods.source_only import compute_source_loss


class Mcc(Method):
    """Minimizes source + μ × the mean off-diagonal mass of the target's class confusion matrix.

    That matrix is Pᵀ W P with its rows normalized to sum to 1. P is the softmax of the target
    batch's logits divided by T, and the diagonal W weights each row by 1 + exp(−entropy).

    Settings:
        confusion_weight: μ.
        temperature: T.

    Jin, Wang, Long and Wang (2020), "Minimum Class Confusion for Versatile Domain Adaptation".
    """

    @dataclass(frozen=True)
    class Settings:
        confusion_weight: float = bounded_field(1.0, ge=0)
        temperature: float = bounded_field(2.5, gt=0)

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield compute_source_loss(step)
        temperature = self.pack.get_hyperparameter("temperature")[:, None, None]
        log_p = log_softmax(step.passes["target"].logits / temperature)
        probabilities = log_p.exp()
        negative_entropy = (probabilities * log_p).detach().sum(-1, keepdim=True)
        confusion = (probabilities * (1 + negative_entropy.exp())).mT.bmm(probabilities)
        diagonal_mass = confusion.diagonal(dim1=1, dim2=2) / confusion.sum(-1).clamp_min(1e-12)
        weight = self.pack.get_hyperparameter("confusion_weight")
        yield LossTerm("class_confusion", 1 - diagonal_mass.mean(-1), weight)
