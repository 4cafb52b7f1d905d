"""Fingerprinting and loading pretrained models. No code or pickle in them is ever run."""

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from dasweep.engine.model_hub import EXPORT_DIRECTORIES, import_optional
from dasweep.errors import BadInput
from dasweep.preprocessing.device import select_device

type ImageModel = Callable[[Sequence[Image.Image]], Any]  # to a tensor [image, feature]


@functools.cache
def compute_files_digest(directory: Path, patterns: tuple[str, ...]) -> str:
    """Return a SHA-256 hash of the files below `directory` that match `patterns`."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in directory.rglob(pattern)):
        top_name = path.relative_to(directory).parts[0]
        if top_name not in EXPORT_DIRECTORIES and not top_name.startswith("."):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@functools.cache
def load_text_model(directory: Path) -> Any:
    """Return the sentence-transformers model in `directory`."""
    modules_path = directory / "modules.json"
    if not (modules_path.is_file() and (directory / "model.safetensors").is_file()):
        raise BadInput(f"{directory} holds no sentence-transformers model with safetensors weights")
    for module in json.loads(modules_path.read_bytes()):
        if not module["type"].startswith("sentence_transformers."):
            raise BadInput(f"{modules_path} references the untrusted module {module['type']}")
    import_optional("transformers").logging.disable_progress_bar()
    model_class = import_optional("sentence_transformers").SentenceTransformer
    return model_class(str(directory), device=select_device(), local_files_only=True)


@functools.cache
def load_image_model(directory: Path) -> ImageModel:
    """Return the timm or transformers backbone in `directory`, as a function of RGB images."""
    config_path = directory / "config.json"
    if config_path.is_file() and any(directory.glob("*.safetensors")):
        if "architecture" in json.loads(config_path.read_bytes()):
            return _load_timm_model(directory)
        if (directory / "preprocessor_config.json").is_file():
            return _load_transformers_model(directory)
    raise BadInput(
        f"{directory} holds no timm or transformers image model with safetensors weights"
    )


def _load_timm_model(directory: Path) -> ImageModel:
    import torch

    if not (directory / "model.safetensors").is_file():  # timm would go on to look for a pickle
        raise BadInput(f"{directory} holds no timm model with safetensors weights")
    timm, device = import_optional("timm"), select_device()
    network = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    network = network.eval().to(device, memory_format=torch.channels_last)

    @torch.no_grad()
    def embed_images(images: Sequence[Image.Image]) -> Any:
        return network(torch.stack([transform(image) for image in images]).to(device)).cpu()

    return embed_images


def _load_transformers_model(directory: Path) -> ImageModel:
    import torch

    transformers, device = import_optional("transformers"), select_device()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it would report the unused classification head
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(directory, **options)
        network, loading_info = transformers.AutoModel.from_pretrained(
            directory,
            use_safetensors=True,
            output_loading_info=True,
            dtype=torch.float32,
            **options,
        )
    except (OSError, ValueError) as error:
        raise BadInput(f"{directory}: {str(error).splitlines()[0]}") from None
    missing_keys = list(loading_info["missing_keys"])
    is_backbone = (
        network.main_input_name == "pixel_values" and not network.config.is_encoder_decoder
    )
    if not is_backbone or not all(key.startswith("pooler.") for key in missing_keys):
        raise BadInput(f"{directory} holds a {type(network).__name__}, not a whole image backbone")
    network = network.eval().to(device, memory_format=torch.channels_last)

    @torch.no_grad()
    def embed_images(images: Sequence[Image.Image]) -> Any:
        pixels = processor(images=list(images), return_tensors="pt")["pixel_values"]
        output = network(pixel_values=pixels.to(device))
        # A ViT classifier stores no pooler, which would be random here: take its class token.
        if missing_keys or getattr(output, "pooler_output", None) is None:
            return output.last_hidden_state[:, 0].flatten(1).cpu()
        return output.pooler_output.flatten(1).cpu()

    return embed_images
