"""DIRT-T: decision-boundary iterative refinement training with a teacher."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

from dasweep.engine.config import bounded_field
from dasweep.engine.losses import kl_divergence
from dasweep.engine.pack import Pack, TrainingStep
from dasweep.methods.base import LossTerm, Method
from dasweep.methods.vada import compute_cluster_losses
from dasweep.methods.vat import VatLoss


class DirtT(Method):
    """Refines a trained model on the target alone: λt (VAT + entropy) + β KL(teacher ‖ student).

    Settings:
        target_weight: λt.
        teacher_weight: β.
        teachers: How many times the teacher is set to the student's averaged weights.
        radius: The norm of VAT's perturbation.

    Shu, Bui, Narui and Ermon (2018), "A DIRT-T Approach to Unsupervised Domain Adaptation".
    """

    @dataclass(frozen=True)
    class Settings:
        target_weight: float = bounded_field(0.01, ge=0)
        teacher_weight: float = bounded_field(0.01, ge=0)
        teachers: int = bounded_field(10, ge=1)
        radius: float = bounded_field(0.5, gt=0)

    domains = ("target",)
    needs_parent = True
    defaults = {"average": 0.05, "ramp": 0.0}

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        trial = pack.trials[0]
        self.update_interval = math.ceil(trial.train.steps / trial.options.teachers)
        self.teacher = copy.deepcopy(pack.ema_network).requires_grad_(False)

    def on_step_start(self, step_index: int) -> None:
        if step_index % self.update_interval == 0:
            self.teacher.load_state_dict(self.pack.ema_network.state_dict())

    def compute_losses(self, step: TrainingStep) -> Iterator[LossTerm]:
        yield from compute_cluster_losses(VatLoss(self.pack), step)
        pre_activations = self.teacher.forward_stem(step.rows["target"])
        teacher_output = self.pack.forward_head(pre_activations, network=self.teacher)
        loss = kl_divergence(teacher_output.logits, step.passes["target"].logits)
        yield LossTerm("teacher", loss, self.pack.get_hyperparameter("teacher_weight"), ramps=False)
