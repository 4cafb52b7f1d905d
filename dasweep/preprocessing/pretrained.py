"""Frozen pretrained encoders of text and images, with a cache of their embeddings."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dasweep.data.images import Images
from dasweep.engine.model_hub import CONFIG_PATTERNS, WEIGHT_PATTERNS, resolve_model_directory
from dasweep.errors import BadInput
from dasweep.preprocessing.pretrained_models import (
    compute_files_digest,
    load_image_model,
    load_text_model,
)
from dasweep.storage.integrity import is_intact
from dasweep.storage.records import load_safetensors, save_safetensors

BATCH_SIZE = 32
MIN_DECODED_SIZE = 512  # pixels; above the input size of common backbones


@dataclass(frozen=True)
class PretrainedEncoder:
    """An encoder's identity. A saved model refuses an encoder whose files have changed."""

    name: str  # on the Hugging Face hub, or an absolute path
    width: int  # of an embedding
    digest: str  # of its weights
    config_digest: str | None = None  # of a local directory's other files
    revision: str | None = None  # a hub model's commit, which fixes all its files
    splits_long_texts: bool = False  # a model of format 1 truncates them
    cache_directory: Path | None = field(default=None, compare=False)

    @classmethod
    def from_name(cls, name: str, for_images: bool, cache_directory: Path) -> PretrainedEncoder:
        """Load the text model `name`, or the image model if `for_images`.

        Embeddings are cached in `cache_directory`.
        """
        directory = resolve_model_directory(name)
        if for_images:
            embeddings = load_image_model(directory)([Image.new("RGB", (32, 32))])
        else:
            embeddings = load_text_model(directory).encode([""])
        is_local = Path(name).is_absolute()
        return cls(
            name,
            embeddings.shape[1],
            compute_files_digest(directory, WEIGHT_PATTERNS),
            compute_files_digest(directory, CONFIG_PATTERNS) if is_local else None,
            None if is_local else directory.name,
            not for_images,
            cache_directory,
        )

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return `[text, feature]`. One of `texts` that exceeds the model's input length gets the
        mean embedding of its windows.
        """

        def compute_embeddings() -> np.ndarray:
            model = load_text_model(self._resolve_verified_directory())
            if self.splits_long_texts:
                return _embed_in_windows(model, texts)
            return model.encode(list(texts), batch_size=BATCH_SIZE)

        return self._load_or_compute((text.encode() for text in texts), compute_embeddings)

    def embed_images(self, images: Images) -> np.ndarray:
        """Return the embeddings of `images`: `[image, feature]`."""

        def compute_embeddings() -> np.ndarray:
            embed_batch = load_image_model(self._resolve_verified_directory())
            decoded = (image.convert("RGB") for image in images.decode(MIN_DECODED_SIZE))
            batches = itertools.batched(decoded, BATCH_SIZE)
            return np.concatenate([embed_batch(batch).numpy() for batch in batches])

        contents = (i.read_bytes() if isinstance(i, Path) else i.tobytes() for i in images.items)
        return self._load_or_compute(contents, compute_embeddings)

    def _load_or_compute(
        self, contents: Iterable[bytes], compute_embeddings: Callable[[], np.ndarray]
    ) -> np.ndarray:
        if self.cache_directory is None:
            return compute_embeddings()
        key = hashlib.sha256(f"{self.digest} {self.config_digest} {self.revision}".encode())
        for content in contents:
            key.update(hashlib.sha256(content).digest())
        path = self.cache_directory / f"{key.hexdigest()[:32]}.safetensors"
        if is_intact(path):
            return load_safetensors(path)[1]["embeddings"]
        embeddings = compute_embeddings()
        save_safetensors(path, None, {"embeddings": embeddings})
        return embeddings

    def _resolve_verified_directory(self) -> Path:
        directory = resolve_model_directory(self.name, self.revision)
        if compute_files_digest(directory, WEIGHT_PATTERNS) != self.digest:
            raise BadInput(f"the weights of {self.name} have changed since the model was trained")
        if self.config_digest not in (None, compute_files_digest(directory, CONFIG_PATTERNS)):
            raise BadInput(
                f"the configuration of {self.name} has changed since the model was trained"
            )
        return directory


def _embed_in_windows(model: Any, texts: Sequence[str]) -> np.ndarray:
    windows = [_split_text(model, text) for text in texts]
    embeddings = model.encode(list(itertools.chain(*windows)), batch_size=BATCH_SIZE)
    results, start = [], 0
    for text_windows in windows:
        window_embeddings = embeddings[start : start + len(text_windows)]
        start += len(text_windows)
        if len(text_windows) == 1:
            results.append(window_embeddings[0])
            continue
        mean = window_embeddings.mean(0)
        # A mean is shorter than its terms, which would reveal the text's length.
        norm = np.linalg.norm(window_embeddings, axis=1).mean()
        results.append(mean * norm / (np.linalg.norm(mean) or 1))
    return np.stack(results)


def _split_text(model: Any, text: str) -> list[str]:
    """Return `text` in the fewest windows of equal token count that fit the model's input."""
    tokenizer = model.tokenizer
    if not getattr(tokenizer, "is_fast", False):  # static embeddings have no input limit
        return [text]
    max_token_count = model.max_seq_length - tokenizer.num_special_tokens_to_add()
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    offsets = tokenizer(text, **options)["offset_mapping"]
    if len(offsets) <= max_token_count:
        return [text]
    # A window that starts within a word may take a few more tokens.
    window_count = len(offsets) // int(0.95 * max_token_count) + 1
    starts = [offsets[len(offsets) * index // window_count][0] for index in range(1, window_count)]
    return [text[start:stop] for start, stop in itertools.pairwise([0, *starts, len(text)])]
