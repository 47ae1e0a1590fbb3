"""The settings of PyTorch's own on which a trace can depend, and their check at each call."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from tallow.errors import ArgumentError


class Setting(NamedTuple):
    read: Callable[[], Any]
    usual: Any  # in a process that has set nothing
    subject: str


def _autocast(device: str) -> Setting:
    def read() -> torch.dtype | bool:
        return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)

    return Setting(read, False, f"torch.autocast for '{device}'")


def _tf32_in_cudnn(kind: str, ops: str) -> Setting:
    def read() -> bool:
        cudnn = torch.backends.cudnn
        return bool(cudnn.enabled and getattr(cudnn, kind).fp32_precision == "tf32")

    return Setting(read, True, f"TF32 for cuDNN's {ops}")


SETTINGS = {
    "autocast.cpu": _autocast("cpu"),
    "autocast.cuda": _autocast("cuda"),
    "default_dtype": Setting(torch.get_default_dtype, torch.float32, "the default dtype"),
    "grad": Setting(torch.is_grad_enabled, True, "grad mode, which the model asks about,"),
    "inference": Setting(
        torch.is_inference_mode_enabled, False, "inference mode, which the model asks about,"
    ),
    # The older switches, such as `allow_tf32`, set these too.
    "tf32.convolution": _tf32_in_cudnn("conv", "convolutions"),
    "tf32.matmul": Setting(
        lambda: torch.backends.cuda.matmul.fp32_precision == "tf32", False, "TF32 for matmuls"
    ),
    "tf32.rnn": _tf32_in_cudnn("rnn", "recurrent layers"),
}


def check(traced: Mapping[str, Any], *, is_saved: bool) -> None:
    """A saved module is also what its caller wants when that has set nothing, as C cannot."""
    for name, expected in traced.items():
        setting = SETTINGS[name]
        if (value := setting.read()) != expected and not (is_saved and value == setting.usual):
            advice = "compile it again under this setting, or call it under that one"
            if name == "grad":  # Every trace is made without it.
                advice = "call it under torch.no_grad()"
            raise ArgumentError(
                f"{setting.subject} is {_spell(value)}, but the model was compiled with it "
                f"{_spell(expected)}: {advice}"
            )


def _spell(value: Any) -> str:
    return {True: "on", False: "off"}.get(value, f"set to {value}")
