"""DANN: domain-adversarial training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from dasweep.engine.config import bounded_field
from dasweep.engine.losses import discriminator_loss
from dasweep.engine.optimizer import BatchedAdamW
from dasweep.engine.pack import ForwardOutput, Pack, TrainingStep
from dasweep.engine.types import Features
from dasweep.methods.base import LossTerm, Method
from dasweep.methods.discriminator import Discriminator
from dasweep.methods.source_only import compute_source_loss


class Dann(Method):
    """Minimizes source + λd ½ [softplus(D(hₛ)) + softplus(−D(hₜ))], for the features h.

    The discriminator D minimizes the same loss with the domains exchanged. As in VADA, the two
    take alternating steps, in place of gradient reversal.

    Settings:
        domain_weight: λd.

    Ganin et al. (2016), "Domain-Adversarial Training of Neural Networks".
    """

    @dataclass(frozen=True)
    class Settings:
        domain_weight: float = bounded_field(0.01, ge=0)

    defaults = {"match_shares": True}

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        self.discriminator = Discriminator(pack.rng, self.get_discriminator_input_size())
        learning_rates = [trial.train.lr for trial in pack.trials]
        self.optimizer = BatchedAdamW(self.discriminator, pack.context, learning_rates)

    def get_discriminator_input_size(self) -> int:
        """Return the width of `compute_discriminator_input`'s result."""
        return self.pack.network.feature_width

    def compute_discriminator_input(self, output: ForwardOutput) -> Features:
        """Return the discriminator's input for the forward pass `output`."""
        return output.features

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield compute_source_loss(step)
        if not self.pack.is_enabled("domain_weight"):
            return
        source = self.compute_discriminator_input(step.passes["source"])
        target = self.compute_discriminator_input(step.passes["target"])
        classify = partial(self.discriminator, trains_weights=True)
        loss = discriminator_loss(positive=classify(source), negative=classify(target))
        self.optimizer.step(loss)
        yield LossTerm("discriminator", loss, weight=None)
        classify = partial(self.discriminator, trains_weights=False)
        loss = discriminator_loss(positive=classify(target), negative=classify(source))
        yield LossTerm("domain", loss, self.pack.get_hyperparameter("domain_weight"))
