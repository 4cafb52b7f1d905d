"""Images, as squares of pixels or through a pretrained encoder."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dasweep.data.images import Images
from dasweep.data.types import ChunkData, get_modality
from dasweep.engine.feature_matrix import FeatureMatrix, Shape
from dasweep.errors import BadInput
from dasweep.preprocessing.feature_blocks import FeatureBlock
from dasweep.preprocessing.pretrained import PretrainedEncoder

IMAGES_SAMPLED_PER_CHUNK = 16
PHOTO_SIZE = 32  # for images above MAX_NATIVE_SIZE, which are too large for a small network
MAX_NATIVE_SIZE = 64
MIN_SIZE = 16


@dataclass(frozen=True)
class ImagePreprocessor:
    """Resizes each image to `size` × `size` pixels, with 1 or 3 `channels`."""

    size: int
    channels: int

    @classmethod
    def fit(cls, chunks: Iterable[Images], size: int | None, is_gray: bool) -> ImagePreprocessor:
        """Take `size`, or that of the largest image in `chunks`, and color if any image has it and
        `is_gray` is false.
        """
        sizes, modes = {MIN_SIZE}, set()
        for chunk in chunks:
            images = chunk.decode(MAX_NATIVE_SIZE + 1)
            for image in itertools.islice(images, IMAGES_SAMPLED_PER_CHUNK):
                sizes.add(max(image.size))
                modes.add(image.mode)
        default_size = max(sizes) if max(sizes) <= MAX_NATIVE_SIZE else PHOTO_SIZE
        return cls(size or default_size, 1 if is_gray or modes == {"L"} else 3)

    @property
    def shape(self) -> Shape:
        """The shape of one row."""
        return self.size, self.size, self.channels

    @property
    def feature_blocks(self) -> list[FeatureBlock]:
        """The one index range of a row."""
        return [FeatureBlock("pixels", None, 0, math.prod(self.shape))]

    def __call__(self, content: ChunkData) -> FeatureMatrix:
        """Return the pixels of the images `content`: `[image, y * x * channel]`."""
        images, mode = _require_images(content), "L" if self.channels == 1 else "RGB"
        square = self.size, self.size
        resized = (
            image.convert(mode).resize(square, Image.Resampling.BILINEAR)
            for image in images.decode(self.size)
        )
        pixels = bytearray().join(image.tobytes() for image in resized)
        return np.frombuffer(pixels, np.uint8).reshape(len(images.items), -1)

    def describe(self) -> list[str]:
        """Return a line that says what an image becomes."""
        return [f"images: {self.size} × {self.size}, {'grey' if self.channels == 1 else 'color'}"]


@dataclass(frozen=True)
class ImageEmbedder:
    """Maps each image to its embedding by `encoder`."""

    encoder: PretrainedEncoder

    @property
    def shape(self) -> Shape:
        """The shape of one row."""
        return (self.encoder.width,)

    @property
    def feature_blocks(self) -> list[FeatureBlock]:
        """The one index range of a row."""
        return [FeatureBlock("embedding", None, 0, self.encoder.width)]

    def __call__(self, content: ChunkData) -> FeatureMatrix:
        """Return the embeddings of the images `content`."""
        return self.encoder.embed_images(_require_images(content))

    def describe(self) -> list[str]:
        """Return a line that says what an image becomes."""
        return [f"images: {self.encoder.width:,} features from {self.encoder.name}"]


def _require_images(content: ChunkData) -> Images:
    if not isinstance(content, Images):
        raise BadInput(f"the model was trained on images, not on {get_modality(content)}")
    return content
