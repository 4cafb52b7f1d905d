"""Fakes: synthetic rows that resemble a domain, on which CUDA's output should be uniform."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dasweep.engine import losses
from dasweep.engine.feature_matrix import compute_mean_variance
from dasweep.engine.networks.convnet import ImageGenerator
from dasweep.engine.networks.layers import BatchedLinear
from dasweep.engine.networks.stacked_modules import StackedModules
from dasweep.engine.optimizer import BatchedAdamW
from dasweep.engine.pack import ForwardOutput, Pack, TrainingStep
from dasweep.engine.types import PreActivations
from dasweep.methods.base import LossTerm

GENERATOR_HIDDEN_SIZE = 32
RENDERED_IMAGE_COUNT = 32


class FakeSampler(nn.Module):
    """A call returns the pre-activations, in `pack`, of a batch of fakes that resemble `domain`."""

    def __init__(self, pack: Pack, domain: str) -> None:
        super().__init__()
        self.pack = pack
        self.name = f"{domain}_fakes"
        self.sample_noise = partial(pack.sample_noise, self.name, domain)
        self.mean, self.variance = map(pack.to_tensor, compute_mean_variance(pack.samples[domain]))

    def sample_pre_activations(self, step: TrainingStep) -> PreActivations:
        """Return the pre-activations of the fakes of `step`. An override may use its products."""
        return self()

    def train_generator(self, fake: ForwardOutput, real: ForwardOutput) -> Iterator[LossTerm]:
        """Train the generator, if any, on the passes `fake` and `real`, and yield its loss."""
        yield from ()

    @torch.no_grad()
    def render_images(self) -> np.ndarray:
        """Return some of this step's fakes as uint8 images `[trial, row, y, x, channel]`."""
        images = self()[:, :RENDERED_IMAGE_COUNT].unflatten(-1, self.pack.task.shape)
        return ((images.nan_to_num().clamp(-1, 1) + 1) * 127.5).byte().cpu().numpy()


class GaussianSampler(FakeSampler):
    """Samples independent Gaussian features with the domain's means and variances."""

    def __init__(self, pack: Pack, domain: str) -> None:
        super().__init__(pack, domain)
        batch_size = pack.trials[0].train.batch_size
        self.deviation = self.variance.sqrt()
        self.stem = pack.network.build_gaussian_stem(self.variance, batch_size)
        if self.stem:
            pack.add_constant_row(self.name, self.mean.cpu().numpy())

    def sample_pre_activations(self, step: TrainingStep) -> PreActivations:
        if not self.stem:
            return self()
        noise = self.sample_noise(self.pack.network.stem_width)
        return self.stem(noise, step.index) + step.constants[self.name]

    def forward(self) -> PreActivations:
        noise = self.sample_noise(len(self.mean))[0]
        return self.pack.network.forward_stem(torch.addcmul(self.mean, self.deviation, noise))


class GeneratorSampler(FakeSampler):
    """Passes noise through a generator, which is trained to match the domain's features."""

    def __init__(self, pack: Pack, domain: str) -> None:
        super().__init__(pack, domain)
        rng, options = pack.rng, pack.trials[0].options
        self.noise_size = options.noise_size
        if pack.has_image_input:
            build = partial(ImageGenerator, self.noise_size, options.generator_width, pack.shape)
            builders = [build] * len(pack.trials)
            self.stack = StackedModules(builders, rng, self.name, channels_last=True)
        else:
            hidden_size = GENERATOR_HIDDEN_SIZE
            self.hidden = BatchedLinear(rng, f"{self.name}/hidden", self.noise_size, hidden_size)
            self.output = BatchedLinear(rng, f"{self.name}/output", hidden_size, len(self.mean))
        learning_rates = [trial.options.generator_lr for trial in pack.trials]
        self.optimizer = BatchedAdamW(self, pack.context, learning_rates)

    def train_generator(self, fake: ForwardOutput, real: ForwardOutput) -> Iterator[LossTerm]:
        real_features = real.features.detach()
        kernel_scale = self.pack.get_hyperparameter("kernel_scale")
        loss = losses.squared_mmd(fake.features, real_features, kernel_scale)
        loss = loss + losses.mean_feature_distance(fake.features, real_features)
        self.optimizer.step(loss, retain_graph=True)
        yield LossTerm(f"{self.name}_generator", loss, weight=None)

    def forward(self) -> PreActivations:
        noise = self.sample_noise(self.noise_size)
        if self.pack.has_image_input:
            return torch.stack([call(noise[0]) for _, call in self.stack.iterate_members()])
        return self._generate_vectors(noise)

    def _generate_vectors(self, noise: Tensor) -> PreActivations:
        """The fakes are the mean plus an MLP's output times each feature's standard deviation."""
        hidden = self.hidden(noise.expand(len(self.pack.trials), -1, -1)).relu()
        coefficients = nn.functional.pad(hidden, (0, 1), value=1)
        deviation = self.variance.sqrt()
        offset = self.mean + self.output.bias * deviation
        basis = torch.cat([self.output.weight * deviation, offset], 1)
        return self.pack.network.forward_mixture_stem(coefficients, basis)


FAKE_SAMPLERS = {"gaussian": GaussianSampler, "generator": GeneratorSampler}
