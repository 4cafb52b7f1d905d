"""Downloads from the Hugging Face hub, and the optional libraries that pretrained models need."""

import functools
import importlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from dasweep.errors import BadInput

WEIGHT_PATTERNS = ("*.safetensors",)
CONFIG_PATTERNS = ("*.json", "*.txt", "*.model")  # architecture, pooling, tokenizer
EXPORT_DIRECTORIES = ("onnx", "openvino")


@functools.cache
def resolve_model_directory(name: str, revision: str | None = None) -> Path:
    """Return the directory of `name`: an absolute path, or a hub model at the commit `revision`."""
    if Path(name).is_absolute():
        return Path(name)
    download = functools.partial(
        import_optional("huggingface_hub").snapshot_download,
        name,
        revision=revision,
        allow_patterns=[*WEIGHT_PATTERNS, *CONFIG_PATTERNS],
        ignore_patterns=[f"{directory}/*" for directory in EXPORT_DIRECTORIES],
    )
    with suppress(OSError, ValueError):
        directory = Path(download(local_files_only=True))
        if any(directory.glob("*.safetensors")):
            return directory
    print(f"Downloading {name} from Hugging Face", file=sys.stderr)
    try:
        return Path(download())
    except (OSError, ValueError) as error:
        raise BadInput(
            f"the pretrained model {name} is not a directory, and its download failed "
            f"({type(error).__name__})"
        ) from None


def import_optional(module_name: str) -> Any:
    """Import and return `module_name`, which the `encoders` extra installs."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise BadInput("a pretrained model needs the extra: pip install '.[encoders]'") from None
