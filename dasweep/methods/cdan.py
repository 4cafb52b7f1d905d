"""CDAN: conditional domain-adversarial training."""

from dataclasses import dataclass

from torch import Tensor

from dasweep.engine.config import bounded_field
from dasweep.engine.losses import log_softmax
from dasweep.engine.pack import ForwardOutput, Pack
from dasweep.engine.types import Features
from dasweep.methods.dann import Dann

MAX_OUTER_PRODUCT_SIZE = 4096  # the paper's limit, above which it is projected
PROJECTION_SIZE = 1024


class Cdan(Dann):
    """DANN whose discriminator reads h ⊗ p: features times detached class probabilities.

    Above MAX_OUTER_PRODUCT_SIZE values it reads the randomized multilinear map
    (h Rₕ) ⊙ (p Rₚ) / √PROJECTION_SIZE, for fixed random matrices with unit variance.

    Settings:
        domain_weight: The weight of the adversarial loss.

    Long, Cao, Wang and Jordan (2018), "Conditional Adversarial Domain Adaptation".
    """

    @dataclass(frozen=True)
    class Settings(Dann.Settings):
        domain_weight: float = bounded_field(1.0, ge=0)

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        self.projections: list[Tensor] = []
        if pack.network.feature_width * pack.class_count > MAX_OUTER_PRODUCT_SIZE:
            sizes = {"features": pack.network.feature_width, "classes": pack.class_count}
            for name, size in sizes.items():
                uniform = pack.rng.sample_linear_weights(f"cdan/{name}", size, PROJECTION_SIZE)
                self.projections.append(uniform * (3 * size) ** 0.5)

    def get_discriminator_input_size(self) -> int:
        size = self.pack.network.feature_width * self.pack.class_count
        return size if size <= MAX_OUTER_PRODUCT_SIZE else PROJECTION_SIZE

    def compute_discriminator_input(self, output: ForwardOutput) -> Features:
        probabilities = log_softmax(output.logits.detach()).exp().contiguous()
        if not self.projections:
            return (probabilities[..., None] * output.features[..., None, :]).flatten(2)
        feature_projection, class_projection = self.projections
        product = output.features.bmm(feature_projection) * probabilities.bmm(class_projection)
        return product / PROJECTION_SIZE**0.5
