"""Virtual adversarial training (Miyato, Maeda, Koyama and Ishii, 2018)."""

import torch
from torch import Tensor

from dasweep.engine.losses import kl_divergence
from dasweep.engine.pack import ForwardOutput, Pack
from dasweep.engine.types import PerTrial, PreActivations

# The power iteration's step ξ, as a fraction of the radius. The authors' 1e-6 vanishes in float32.
VAT_XI_FRACTION = 0.1


class VatLoss:
    """KL(p(·|x) ‖ p(·|x + r)) for the most adversarial r whose norm is the setting `radius`.

    An instance is valid for the weights that `pack` has in one step. Directions have the shape of
    pre-activations: see `BatchedNetwork.get_perturbation_projection`.
    """

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self.project = pack.network.get_perturbation_projection()
        self.radius = pack.get_hyperparameter("radius")[:, None, None]

    def __call__(self, domain: str, clean: ForwardOutput) -> PerTrial:
        """Return the loss on the batch of `domain`, whose unperturbed pass is `clean`."""
        noise = self.pack.sample_noise(f"vat/{domain}", domain, clean.pre_activations.shape[-1])
        with torch.no_grad():
            probe = self.perturb(clean, noise, VAT_XI_FRACTION * self.radius)
        divergence = self.compute_divergence(clean, probe.requires_grad_())
        (direction,) = torch.autograd.grad(divergence.sum(), probe)  # one power iteration
        return self.compute_divergence(clean, self.perturb(clean, direction, self.radius))

    def compute_divergence(self, clean: ForwardOutput, perturbed: PreActivations) -> PerTrial:
        """Return the KL divergence from `clean` to the pass on `perturbed`, with equal dropout."""
        return kl_divergence(clean.logits, self.pack.forward_head(perturbed, clean.dropout).logits)

    def perturb(self, clean: ForwardOutput, direction: Tensor, norm: Tensor) -> PreActivations:
        """Return the pre-activations of `clean`, each row moved by `norm` along `direction`."""
        direction = direction / direction.abs().amax(-1, keepdim=True).clamp_min(1e-30)
        offset = self.project(direction)
        squared_norm = (offset.detach() * direction).sum(-1, keepdim=True)
        scale = norm * squared_norm.clamp_min(1e-12).rsqrt()
        return torch.addcmul(clean.pre_activations, offset, scale)
