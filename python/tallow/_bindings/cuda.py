"""What compiling and calling take from PyTorch's CUDA side: its GPU, streams and libdevice."""

import os
import sys
from pathlib import Path

import torch

# Where NVIDIA's wheels, and the Triton that comes with PyTorch, keep libdevice.
_LIBDEVICE_FOLDERS = (
    "nvidia/cuda_nvcc/nvvm/libdevice",
    "nvidia/cu13/nvvm/libdevice",
    "triton/backends/nvidia/lib",
)
# The compute capabilities for which the default chip's code is not the best, or does not run.
_CHIPS = {(7, 5): "sm_75", (9, 0): "sm_90a"}


def find_libdevice() -> Path | None:
    places = (
        Path(root, name, "libdevice.10.bc") for root in sys.path for name in _LIBDEVICE_FOLDERS
    )
    return next(filter(os.path.isfile, places), None)


def choose_target(target: str) -> str:
    """Adds the chip of PyTorch's current GPU to a plain "cuda"."""
    if target.lower() != "cuda" or not torch.cuda.is_available():
        return target
    chip = _CHIPS.get(torch.cuda.get_device_capability())
    return f"cuda:{chip}" if chip else target


def first_gpu_name() -> str | None:
    return torch.cuda.get_device_name(0) if torch.cuda.is_available() else None


def current_stream(device: torch.device) -> int:
    """The driver's handle of the stream on which PyTorch would launch a kernel now."""
    return int(torch.cuda.current_stream(device).cuda_stream)
