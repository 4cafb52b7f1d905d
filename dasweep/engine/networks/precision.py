"""Mixed precision: bfloat16 where the hardware implements it."""

from functools import cache

import torch

MIN_BFLOAT16_INPUT_SIZE = 256  # in narrower products, the conversion costs more than it saves


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def select_matmul_dtype(device: torch.device, input_size: int) -> torch.dtype:
    """Return the dtype for a linear layer on `device` with `input_size` inputs."""
    uses_bfloat16 = has_bfloat16(device) and input_size >= MIN_BFLOAT16_INPUT_SIZE
    return torch.bfloat16 if uses_bfloat16 else torch.float32


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a context in which modules on `device` run in bfloat16, if it has the instructions."""
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))
