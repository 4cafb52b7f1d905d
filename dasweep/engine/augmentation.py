"""Data augmentation for training images. Neither paper uses any, so it is off by default."""

import torch
from torch import Tensor, nn

from dasweep.engine.feature_matrix import Shape

NOISE_SIZE = 7  # normal values for each image: 1 for the zoom, 4 for the skew, 2 for the shift
ZOOM_STD, SKEW_STD, SHIFT_STD = 0.15, 0.1, 0.08  # the shift is in half-widths of the image

CROP_NOISE_SIZE = 4  # for each image: 1 for the side, 1 for the flip, 2 for the offset
MIN_CROP_SIDE = 0.75  # of the image's side; the mean is the usual 224 of 256 pixels


def apply_random_affine(rows: Tensor, shape: Shape, noise: Tensor) -> Tensor:
    """Apply a small affine transform to each of `rows`, which are flattened images of `shape`.

    `noise[row, NOISE_SIZE]` is standard normal. Zeros give the identity transform.
    """
    zoom, skew, shift = noise.clamp(-2, 2).split([1, 4, 2], 1)
    linear = torch.eye(2, device=rows.device) + SKEW_STD * skew.view(-1, 2, 2)
    linear = linear * (ZOOM_STD * zoom[..., None]).exp()
    return _resample_images(rows, shape, linear, SHIFT_STD * shift)


def apply_random_crop_and_flip(rows: Tensor, shape: Shape, noise: Tensor) -> Tensor:
    """Resize a square crop of each of `rows`, flattened images, to `shape`, and mirror half.

    `noise[row, CROP_NOISE_SIZE]` is standard normal.
    """
    side, flip, offset = torch.special.ndtr(noise).split([1, 1, 2], 1)  # uniform in [0, 1]
    side = MIN_CROP_SIDE + (1 - MIN_CROP_SIDE) * side
    scales = torch.cat([torch.where(flip < 0.5, -side, side), side], 1)
    return _resample_images(rows, shape, scales.diag_embed(), (2 * offset - 1) * (1 - side))


def apply_random_inversion(rows: Tensor, noise: Tensor) -> Tensor:
    """Return `rows` of pixels in [0, 255], inverted where the normal `noise[row, 1]` is below 0."""
    return torch.where(noise < 0, 255 - rows, rows)


def _resample_images(rows: Tensor, shape: Shape, linear: Tensor, shift: Tensor) -> Tensor:
    """The output at (x, y) in [-1, 1]² is the input at `linear` @ (x, y) + `shift`."""
    images = rows.view(-1, *shape).movedim(-1, 1).float()
    affine = torch.cat([linear, shift[..., None]], -1)
    grid = nn.functional.affine_grid(affine, list(images.shape), align_corners=False)
    images = nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return images.movedim(1, -1).flatten(1)
