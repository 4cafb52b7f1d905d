"""The GPUs that this process can use."""

import functools
import sys


@functools.cache
def count_usable_gpus() -> int:
    """Return 0 if PyTorch lists GPUs but cannot run a kernel, as with an old driver."""
    import torch  # not at the top, since reading a sweep file imports this module

    if not (gpu_count := torch.cuda.device_count()):
        return 0
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        print(f"Using the CPU, since PyTorch cannot use the GPU: {cause}", file=sys.stderr)
        return 0
    return gpu_count


def select_device() -> str:
    """Return the device for pretrained encoders and saved models: `"cuda"` or `"cpu"`."""
    return "cuda" if count_usable_gpus() else "cpu"
