"""Select the torch device and the floating-point precision."""

import os

import torch

from scenegen import ScenegenError


def select_device(name: str) -> torch.device:
    """Return the device for `name`, which is auto, cpu or cuda. Under torchrun, LOCAL_RANK selects the GPU."""
    if name == "cuda" and not torch.cuda.is_available():
        raise ScenegenError("device is cuda, but torch detects no CUDA GPU; use cpu or auto")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(gpu_index := int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cuda", gpu_index)


def create_autocast_context(
    device: torch.device, precision: str = "auto", *, allow_cpu: bool = False
) -> torch.autocast:
    """Return a mixed-precision context for `precision`, which is auto, bf16 or fp32.

    `auto` enables bfloat16 on a GPU that supports it natively, and with `allow_cpu` also on such a CPU. bfloat16 has
    the exponent range of float32, so no loss scaling is needed.
    """
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = allow_cpu and torch.cpu._is_avx512_bf16_supported()
    is_enabled = precision == "bf16" or (precision == "auto" and is_native)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_enabled)
