"""Makes PyTorch trace CUDA's graphs where there is no GPU.

Each real tensor stays on the CPU, and the fake tensor that stands for it in a trace is on CUDA. So
the compiler is given CUDA's ops, dtypes and strides, while its results can be compared with eager
on the CPU. The choices that need a GPU, of attention's kernel and of cuDNN, are made here.
"""

import contextlib
import ctypes
import dataclasses
import threading
import types
from pathlib import Path
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch._subclasses.meta_utils import MetaTensorDescriber
from torch.nn.attention import SDPBackend

import mock_cuda
from tallow.importer.decompositions.cuda import CUDA_ONLY

GPU = torch.device("cuda", 0)
_A100 = types.SimpleNamespace(major=8, minor=0, memory_clock_rate=1215000, memory_bus_width=5120)
_HALVES = torch.float16, torch.bfloat16
_state = threading.local()


def _choose_attention(query, key, value, mask, is_causal):
    """As on an A100. cuDNN comes first once `sdpa_kernel` has switched flash attention off."""
    switches, operands = torch.backends.cuda, (query, key, value)
    if any(x.dim() != 4 or x.shape[0] != query.shape[0] or 0 in x.shape for x in operands):
        return SDPBackend.MATH
    is_half, widths = query.dtype in _HALVES, [x.shape[3] for x in operands]
    is_flash = is_half and mask is None and widths[0] == widths[2] and widths[0] <= 256
    is_flash = is_flash and (not is_causal or query.shape[2] == key.shape[2])
    if is_flash and switches.flash_sdp_enabled():
        return SDPBackend.FLASH_ATTENTION
    if any(width % (16 // query.element_size()) for width in widths):
        return SDPBackend.MATH
    is_efficient = query.dtype is not torch.float64 and query.shape[1] == key.shape[1]
    if is_efficient and switches.mem_efficient_sdp_enabled():
        return SDPBackend.EFFICIENT_ATTENTION
    is_cudnn = is_half and (mask is None or not mask.requires_grad)
    return (
        SDPBackend.CUDNN_ATTENTION if is_cudnn and switches.cudnn_sdp_enabled() else SDPBackend.MATH
    )


def _library(name, kind=ctypes.CDLL):
    return kind(str(Path(torch.__file__).parent / "lib" / name))


_to_python = _library("libtorch_python.so", ctypes.PyDLL)["_Z16THPVariable_WrapRKN2at10TensorBaseE"]
_to_python.restype = ctypes.py_object


@ctypes.CFUNCTYPE(
    ctypes.c_int64, *[ctypes.POINTER(ctypes.c_uint8)] * 4, ctypes.c_double, ctypes.c_bool
)
def _attention_stub(query, key, value, mask, _dropout, is_causal):
    """An optional tensor is a pointer, and then a flag."""
    mask = _to_python(mask) if mask[ctypes.sizeof(ctypes.c_void_p)] else None
    return int(_choose_attention(*map(_to_python, (query, key, value)), mask, is_causal))


@contextlib.contextmanager
def _pretending_cuda():
    """It also fills CUDA's slot in the table from which attention's kernel is chosen."""
    pretend = ctypes.CDLL(str(mock_cuda.LIBRARY.with_name("libPyTorchHooks.so"))).pretend_cuda
    table = "_ZN2at6native22_fused_sdp_choice_stubE"
    slots = (ctypes.c_void_p * 2).in_dll(_library("libtorch_cpu.so"), table)
    before, slots[1] = slots[1], ctypes.cast(_attention_stub, ctypes.c_void_p)
    pretend(True)
    try:
        yield
    finally:
        pretend(bool(before))
        slots[1] = before


def _convert(self, mode, tensor, make_constant=False, *args, original, **options):
    """A literal such as `torch.tensor(1)` stays on the CPU, as it would beside a GPU."""
    _state.moves = not make_constant and type(tensor) in (torch.Tensor, torch.nn.Parameter)
    try:
        return original(self, mode, tensor, make_constant, *args, **options)
    finally:
        _state.moves = False


def _describe(self, tensor, *, original, **options):
    description = original(self, tensor, **options)
    moves = getattr(_state, "moves", False) and tensor.is_cpu
    return dataclasses.replace(description, device=GPU) if moves else description


def _run_kernel(mode, op, leaves, structure, error):
    """Beside a GPU, an op that has no fake rule is run on zeros to find its results' types."""
    if op not in CUDA_ONLY:
        raise error
    args, kwargs = structure.unflatten(leaves)
    with mode:
        return CUDA_ONLY[op](*args, **kwargs)


def _wrap(owner, name, wrapper):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: wrapper(*a, original=original, **k))


@contextlib.contextmanager
def tracing_on_cuda(target="cpu"):
    """`target` is `torch.compile`'s. Gives the devices that its results were meant for."""
    devices = []

    def move(result, device):
        devices.append(device)
        return result

    with (
        _wrap(FakeTensorConverter, "from_real_tensor", _convert),
        _wrap(MetaTensorDescriber, "describe_tensor", _describe),
        _pretending_cuda(),
        torch.library._scoped_library("aten", "IMPL") as kernels,
        mock.patch("torch._subclasses.fake_tensor.run_fallback_kernel", _run_kernel),
        mock.patch("tallow.dynamo.default_target", lambda *_: target),
        mock.patch("tallow.dynamo.regions.to_device", move),
        mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        mock.patch("torch.cuda.get_device_properties", lambda *_: _A100),
        mock.patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
    ):
        # Autograd sees the parts of this composite op unless the device has a kernel for it.
        kernels.impl("_fused_rms_norm", mock.Mock(side_effect=AssertionError), "CUDA")
        yield devices
