"""The baseline without adaptation."""

from collections.abc import Iterator
from dataclasses import dataclass

from dasweep.engine.losses import cross_entropy
from dasweep.engine.pack import TrainingStep
from dasweep.methods.base import LossTerm, Method


def compute_source_loss(step: TrainingStep) -> LossTerm:
    """Return the cross-entropy on the source batch of `step`, with weight 1 and no ramp-up."""
    assert step.labels is not None
    return LossTerm("source", cross_entropy(step.passes["source"].logits, step.labels), ramps=False)


class SourceOnly(Method):
    """Minimizes the cross-entropy on the labeled source. It has no settings."""

    @dataclass(frozen=True)
    class Settings:
        pass

    domains = ("source",)

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield compute_source_loss(step)
