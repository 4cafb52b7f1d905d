"""Pretrained timm models, fine-tuned under a new linear classifier.

The architecture follows from the name and timm's own registry, so a stored model loads without
network access, and its file can name neither code nor a path.
"""

import difflib
from typing import Any

import torch
from torch import Tensor, nn

from dasweep.engine.config import ModelConfig
from dasweep.engine.feature_matrix import Shape
from dasweep.engine.model_hub import import_optional, resolve_model_directory
from dasweep.engine.networks.convnet import DropoutWithNoise, build_instance_norm
from dasweep.errors import BadInput

BACKBONE_PREFIX = "timm/"
MAX_DEFAULT_INPUT_SIZE = 256  # the upper bound of `input.size`


def is_backbone_name(name: str) -> bool:
    """Return whether the network `name` has the form `timm/<architecture>[.<weights>]`."""
    return name.startswith(BACKBONE_PREFIX)


def list_similar_names(name: str) -> list[str]:
    """Return the names of the three pretrained backbones that are most similar to `name`."""
    names = [BACKBONE_PREFIX + each for each in import_optional("timm").list_pretrained()]
    return difflib.get_close_matches(name, names, cutoff=0)


def find_pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for the backbone `name`, or None if the hub has no weights."""
    registry, model_name = import_optional("timm").models, name.removeprefix(BACKBONE_PREFIX)
    if not (registry.is_model_pretrained(model_name) or model_name in registry.list_pretrained()):
        return None
    config = registry.get_pretrained_cfg(model_name)
    return config if config.hf_hub_id else None


def get_default_input_size(name: str) -> int:
    """Return the image size at which the backbone `name` was pretrained, within its upper bound."""
    return min(find_pretrained_config(name).input_size[-1], MAX_DEFAULT_INPUT_SIZE)


class BackboneNetwork(nn.Module):
    """The timm model `config.name`, from images of `shape` to features and `class_count` logits.

    The weights are random unless `is_pretrained`. The attribute names are keys of saved models.
    """

    def __init__(
        self, config: ModelConfig, shape: Shape, class_count: int, is_pretrained: bool
    ) -> None:
        super().__init__()
        pretrained_config = find_pretrained_config(config.name)
        if pretrained_config is None:
            raise BadInput(f"the installed timm has no pretrained model {config.name!r}")
        if config.arguments:  # timm's keyword arguments include the path of a pickle
            raise BadInput(f"model.arguments is for custom networks, not for {config.name}")
        options: dict[str, Any] = {"num_classes": 0, "pretrained": is_pretrained}
        if pretrained_config.fixed_input_size:
            options["img_size"] = shape[0]  # timm interpolates the position embeddings
        if is_pretrained:
            weights_path = _resolve_weights_path(pretrained_config.hf_hub_id)
            options["pretrained_cfg_overlay"] = {"file": weights_path, "custom_load": False}
        model_name = config.name.removeprefix(BACKBONE_PREFIX)
        self.backbone = import_optional("timm").create_model(model_name, **options)
        self.instance_norm = build_instance_norm(shape[-1]) if config.instance_norm else None
        # timm's statistics are for pixels in [0, 1], and these are for pixels in [-1, 1].
        self.mean = nn.Buffer(2 * torch.tensor(pretrained_config.mean).view(-1, 1, 1) - 1)
        self.std = nn.Buffer(2 * torch.tensor(pretrained_config.std).view(-1, 1, 1))
        self.dropout = DropoutWithNoise(config.dropout, adds_noise=False)
        self.last = nn.Linear(self._compute_feature_width(shape[0]), class_count)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled features and the logits of `images[row, channel, y, x]`."""
        if self.instance_norm:
            normalized = self.instance_norm(images).expand(-1, len(self.mean), -1, -1)
        else:
            normalized = (images - self.mean) / self.std  # broadcasts gray to RGB
        features = self.backbone(normalized).float()
        with torch.autocast(images.device.type, enabled=False):  # VAT subtracts similar logits
            return features, self.last(self.dropout(features))

    @torch.no_grad()
    def _compute_feature_width(self, image_size: int) -> int:
        images = torch.zeros(1, len(self.mean), image_size, image_size)
        try:
            return self.backbone.eval()(images).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise ValueError(f"it fails on input.size={image_size}: {error}") from None


def _resolve_weights_path(hub_name: str) -> str:
    path = resolve_model_directory(hub_name) / "model.safetensors"
    if not path.is_file():
        raise BadInput(f"{hub_name} has no safetensors weights")
    return str(path)
