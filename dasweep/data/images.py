"""Images from files, Pillow objects or arrays, decoded to upright 8-bit gray or RGB."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
MIN_RANGE_FRACTION = 1 / 16  # a high-bit-depth image below this range is contrast-stretched


@dataclass(frozen=True)
class Images:
    """A chunk of images. An array among `items` has the shape `[y, x]` or `[y, x, channel]`."""

    items: Sequence[Path | Image.Image | np.ndarray] | np.ndarray

    def decode(self, min_size: int | None = None) -> Iterator[Image.Image]:
        """Yield each image, as `decode_image` returns it for `min_size`."""
        return (decode_image(item, min_size) for item in self.items)


def decode_image(item: Path | Image.Image | np.ndarray, min_size: int | None = None) -> Image.Image:
    """Return `item` upright, in mode L or RGB. A JPEG may be reduced, down to `min_size`."""
    if isinstance(item, np.ndarray):
        image = Image.fromarray(item.squeeze(-1) if item.shape[2:] == (1,) else item)
    elif isinstance(item, Path):
        with Image.open(item) as file:
            file.draft(None, (min_size, min_size) if min_size else None)
            image = ImageOps.exif_transpose(file)
    else:
        image = ImageOps.exif_transpose(item)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_reduce_bit_depth(np.asarray(image)))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert(mode)


def _reduce_bit_depth(pixels: np.ndarray) -> np.ndarray:
    """Files do not state their full scale, so take the smallest common one that holds `pixels`."""
    full_scales = [1] * (pixels.dtype.kind == "f") + [2**depth for depth in SENSOR_BIT_DEPTHS]
    values = pixels.astype(np.float64)
    finite_values = values[np.isfinite(values)]
    low, high = (finite_values.min(), finite_values.max()) if finite_values.size else (0, 0)
    values = np.nan_to_num(values, nan=low, neginf=low, posinf=high)
    full_scale = next((scale for scale in full_scales if high <= scale), high)
    if low < high and (low < 0 or high - low < MIN_RANGE_FRACTION * full_scale):
        values, full_scale = values - low, high - low
    return np.clip(values * 256 / full_scale, 0, 255).astype(np.uint8)
