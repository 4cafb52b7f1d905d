"""Networks whose weights are stacked over the trials of a pack."""

import math
from collections.abc import Sequence
from functools import partial

from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.networks.backbone import BackboneNetwork, is_backbone_name
from dasweep.engine.networks.base import BatchedNetwork
from dasweep.engine.networks.convnet import ARCHITECTURES, ConvNet
from dasweep.engine.networks.custom import CustomNetwork
from dasweep.engine.networks.mlp import MLP
from dasweep.engine.networks.module_adapter import ModuleAdapter, ModuleBuilder
from dasweep.engine.rng import StatelessRng

NETWORK_NAMES = ("auto", "mlp", *ARCHITECTURES)


def resolve_network_name(name: str, shape: Shape) -> str:
    """Return `name`, or for `auto` the MLP or the CUDA paper's network for images of `shape`."""
    if name != "auto":
        return name
    if len(shape) == 1:
        return "mlp"
    size, _, channels = shape
    if size == 32:
        return "svhn" if channels == 1 else "cifar"
    return "usps" if size < 32 else "signs"


def build_network(
    configs: Sequence[ModelConfig],
    shape: Shape,
    class_count: int,
    rng: StatelessRng,
    is_restored: bool = False,
) -> BatchedNetwork:
    """Build one network for each of `configs`, from rows of `shape` to `class_count` logits.

    `rng` has one seed for each network, and gives the device. `is_restored` means that the caller
    loads stored weights, so that a backbone needs no pretrained ones.
    """
    name = configs[0].name
    if name == "mlp":
        return MLP(configs, math.prod(shape), class_count, rng)
    if (name in ARCHITECTURES or is_backbone_name(name)) and len(shape) == 1:
        raise ValueError("it needs images, and these rows are vectors. Use mlp")
    build_module: ModuleBuilder = ConvNet if name in ARCHITECTURES else CustomNetwork
    if is_backbone_name(name):
        build_module = partial(BackboneNetwork, is_pretrained=not is_restored)
    return ModuleAdapter(build_module, configs, shape, class_count, rng)
