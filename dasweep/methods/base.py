"""The base class of gradient methods: settings, and the loss terms of a step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from torch import nn

from dasweep.engine.pack import Pack, TrainingStep
from dasweep.engine.types import PerTrial


class LossTerm(NamedTuple):
    """One term of a method's loss.

    Attributes:
        name: The term is logged as `loss/<name>`.
        loss: Its value for each trial.
        weight: Its weight in the total loss, or None for a term that is only logged.
        ramps: Whether the weight rises from 0 over the fraction `train.ramp` of the steps.
    """

    name: str
    loss: PerTrial
    weight: PerTrial | float | None = 1.0
    ramps: bool = True


class Method(nn.Module, ABC):
    """A gradient method, which yields the loss terms of every trial in `pack`.

    State between steps belongs in submodules and buffers, so that checkpoints include it.

    Attributes:
        Settings: A frozen dataclass, whose fields are keys of the sweep file.
        domains: The domains that it samples batches from.
        is_baseline: Whether it trains without the target. It follows from `domains`.
        needs_parent: Whether it starts from a trained trial.
        defaults: Its defaults for `model.*` and `train.*` settings.
    """

    Settings: ClassVar[type]
    domains: ClassVar[tuple[str, ...]] = ("source", "target")
    is_baseline: ClassVar[bool]
    needs_parent: ClassVar[bool] = False
    defaults: ClassVar[dict[str, object]] = {}

    def __init_subclass__(cls) -> None:
        cls.is_baseline = "target" not in cls.domains

    def __init__(self, pack: Pack) -> None:
        super().__init__()
        self.pack = pack

    def on_step_start(self, step_index: int) -> None:
        """Run before step `step_index`, outside any CUDA graph. Branch on the step only here."""

    @abstractmethod
    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        """Yield the loss terms of `step`. The classifier minimizes their weighted sum."""

    def render_images(self) -> dict[str, np.ndarray]:
        """Return uint8 images `[trial, row, y, x, channel]` for TensorBoard, by name."""
        return {}
