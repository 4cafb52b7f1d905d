"""The convolutional networks, and the image generator."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.rng import DropoutMaskSampler


class Architecture(NamedTuple):
    """A network as the tokens of `layers`, with the `negative_slope` of its leaky ReLUs.

    A number is a convolution with that many channels: 3 × 3 and padded, or unpadded k × k with
    `/k`. `|` is 2 × 2 max-pooling, `mean` is global average pooling, and `noise` is dropout plus
    Gaussian noise. The features are the activations at `*`, or else those of the last token.
    """

    layers: str
    negative_slope: float = 0.0


ARCHITECTURES = {
    "usps": Architecture("32/5 | 64/3 64/3 | dropout dense:256"),
    "svhn": Architecture("32 32 | 64 64 64 | 128 128 128 | mean dropout dense:128"),
    "cifar": Architecture("128 128 128 | dropout 256 256 256 | dropout 512/3 256/1 128/1 mean"),
    "signs": Architecture("96 96 96 | 192 192 192 | 384 384 384 | dropout mean"),
    "dann": Architecture("32/5 | 48/5 | dropout * dense:100", 0.1),  # Ganin and Lempitsky (2015)
    # For CPUs: at 24 pixels, a step takes a tenth of the time of "svhn" at 32.
    "compact": Architecture("16 | 32 32 | 64 64 | 128/3 dropout mean"),
    "vada_small": Architecture("64 64 64 | noise 64 64 64 | noise * 64 64 64 mean", 0.1),
    "vada_large": Architecture("96 96 96 | noise 192 192 192 | noise * 192 192 192 mean", 0.1),
}


def build_instance_norm(channel_count: int) -> nn.Module:
    """Return a layer that standardizes each of an image's `channel_count` channels."""
    return nn.GroupNorm(channel_count, channel_count, 1e-3, affine=False)


class ConvNet(nn.Module):
    """The architecture `config.name`, from images of `shape` to features and `class_count` logits.

    The attribute names and the layers' indices are the keys of saved models.
    """

    def __init__(self, config: ModelConfig, shape: Shape, class_count: int) -> None:
        super().__init__()
        tokens, slope = ARCHITECTURES[config.name]
        size, _, channels = shape
        stages = [nn.Sequential()]
        if config.instance_norm:
            stages[0].append(build_instance_norm(channels))
        for token in tokens.split():
            layers = stages[-1]
            if token == "*":
                stages.append(nn.Sequential())
            elif token == "|":
                layers.insert(-1, nn.MaxPool2d(2))  # it commutes with the ReLU, which gets cheaper
                size //= 2
            elif token == "mean":
                layers.append(nn.AvgPool2d(size))
                size = 1
            elif token in ("dropout", "noise"):
                layers.append(DropoutWithNoise(config.dropout, adds_noise=token == "noise"))
            elif token.startswith("dense:"):
                linear = nn.Linear(channels * size**2, int(token.removeprefix("dense:")))
                layers.extend([nn.Flatten(), linear, nn.ReLU(inplace=True)])
                channels, size = linear.out_features, 1
            else:
                out_channels, *unpadded_kernel = map(int, token.split("/"))
                kernel, padding = (unpadded_kernel[0], 0) if unpadded_kernel else (3, 1)
                layers.append(nn.Conv2d(channels, out_channels, kernel, 1, padding, bias=False))
                layers.append(nn.BatchNorm2d(out_channels))
                layers.append(nn.LeakyReLU(slope, True) if slope else nn.ReLU(True))
                channels, size = out_channels, size + 2 * padding - kernel + 1
            if size < 1:
                raise ValueError(f"images of {shape[0]} pixels are too small. Raise input.size")
        self.encoder = stages[0]
        self.rest = nn.Sequential(*stages[1:])
        self.last = nn.Linear(channels, class_count)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the logits of `images[row, channel, y, x]`."""
        features = self.encoder(images)
        pooled = self.rest(features).flatten(1)
        with torch.autocast(images.device.type, enabled=False):  # VAT subtracts similar logits
            return features, self.last(pooled.float())


class DropoutWithNoise(nn.Module):
    """Dropout at `rate`, followed by standard normal noise if `adds_noise`.

    The caller sets `sample_normal` and `cache` before each training pass. Passes with the same
    `cache` use the same mask and noise.
    """

    sample_normal: Callable[[str, int], Tensor]  # from a stream's name and a number of values
    cache: dict[nn.Module, tuple[Tensor, Tensor | None]]

    def __init__(self, rate: float, adds_noise: bool) -> None:
        super().__init__()
        self.rate = rate
        self.adds_noise = adds_noise

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        if self not in self.cache:
            self.cache[self] = self.sample_mask_and_noise(inputs)
        mask, noise = self.cache[self]
        return inputs * mask if noise is None else torch.addcmul(noise, inputs, mask)

    def sample_mask_and_noise(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return a dropout mask, and the noise or None, with the shape and dtype of `inputs`."""

        def sample_channels_last(name: str) -> Tensor:
            values = self.sample_normal(name, inputs.numel())
            return values.view(inputs.movedim(1, -1).shape).movedim(-1, 1)

        mask_sampler = DropoutMaskSampler(inputs.new_full((), self.rate, dtype=torch.float32))
        mask = mask_sampler(sample_channels_last("mask")).to(inputs.dtype)
        return mask, sample_channels_last("noise").to(inputs.dtype) if self.adds_noise else None


class ImageGenerator(nn.Module):
    """Maps `noise_size` normal values to a flattened image of `shape`, with pixels in [-1, 1].

    Its transposed convolutions have 4, 2 and 1 × `width` input channels.
    """

    def __init__(self, noise_size: int, width: int, shape: Shape) -> None:
        super().__init__()
        self.image_size = shape[0]
        self.initial_size = math.ceil(shape[0] / 8)
        # On a 1 × 1 input, a transposed convolution is a linear layer.
        self.first = nn.Linear(noise_size, self.initial_size**2 * 4 * width, bias=False)
        self.layers = nn.Sequential()
        for in_channels, out_channels in pairwise([4 * width, 2 * width, width, shape[-1]]):
            is_last = in_channels == width
            self.layers.extend([nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True)])
            self.layers.append(nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=is_last))

    def forward(self, noise: Tensor) -> Tensor:
        feature_maps = self.first(noise).view(len(noise), self.initial_size, self.initial_size, -1)
        images = self.layers(feature_maps.movedim(-1, 1))[..., : self.image_size, : self.image_size]
        return images.movedim(1, -1).flatten(1).float().tanh()
