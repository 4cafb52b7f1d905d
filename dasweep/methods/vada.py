"""VADA: virtual adversarial domain adaptation."""

from collections.abc import Iterator
from dataclasses import dataclass

from dasweep.engine.config import bounded_field
from dasweep.engine.losses import entropy
from dasweep.engine.pack import TrainingStep
from dasweep.methods.base import LossTerm
from dasweep.methods.dann import Dann
from dasweep.methods.vat import VatLoss


def compute_cluster_losses(vat: VatLoss, step: TrainingStep) -> Iterator[LossTerm]:
    """Yield λt × `vat` and λt × entropy on the target batch of `step`: the cluster assumption."""
    target = step.passes["target"]
    weight = vat.pack.get_hyperparameter("target_weight")
    yield LossTerm("target_vat", vat("target", target), weight)
    yield LossTerm("target_entropy", entropy(target.logits), weight)


class Vada(Dann):
    """Minimizes source + λd domain + λs VAT(source) + λt (VAT(target) + entropy(target)).

    Settings:
        domain_weight: λd, the weight of DANN's adversarial loss.
        source_weight: λs.
        target_weight: λt.
        radius: The norm of VAT's perturbation.

    Shu, Bui, Narui and Ermon (2018), "A DIRT-T Approach to Unsupervised Domain Adaptation".
    """

    @dataclass(frozen=True)
    class Settings(Dann.Settings):
        source_weight: float = bounded_field(1.0, ge=0)
        target_weight: float = bounded_field(0.1, ge=0)
        radius: float = bounded_field(0.5, gt=0)

    defaults = {"centre_logits": True, "match_shares": True, "average": 0.05}

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield from super().compute_losses(step)
        vat = VatLoss(self.pack)
        if self.pack.is_enabled("source_weight"):
            loss = vat("source", step.passes["source"])
            yield LossTerm("source_vat", loss, self.pack.get_hyperparameter("source_weight"))
        if self.pack.is_enabled("target_weight"):
            yield from compute_cluster_losses(vat, step)
