"""Makes CUDA modules run on the mock driver, and lets tests use that driver themselves."""

import contextlib
import ctypes
import functools
import os
import sysconfig
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import tallow_native

LIBRARY = tallow_native.PREFIX / "test" / "mock_cuda" / "libcuda.so.1"
EMBED_IR = LIBRARY.with_name("libEmbedIr.so")
PTXAS = Path(sysconfig.get_path("purelib"), "nvidia", "cuda_nvcc", "bin", "ptxas")


def use():
    """For this process and its children, unless TALLOW_CUDA_DRIVER names another driver."""
    if os.environ.setdefault("TALLOW_CUDA_DRIVER", str(LIBRARY)) == str(LIBRARY):
        ctypes.CDLL(str(EMBED_IR), ctypes.RTLD_GLOBAL)
        os.environ["LD_PRELOAD"] = str(EMBED_IR)
        os.environ.setdefault("MOCK_CUDA_PTXAS", str(PTXAS))


class _Counters(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "launches graph_launches graphs_built graph_updates waits host_copy_bytes "
            "warp_mmas tf32_mmas warpgroup_mmas async_copies bank_conflicts live_allocations"
        ).split()
    )


@functools.cache
def _library():
    return ctypes.CDLL(str(LIBRARY))


@contextlib.contextmanager
def counting():
    """Gives a dict that afterwards holds how much each of the driver's counters has grown."""
    counters = _Counters.in_dll(_library(), "mock_counters")
    before, growth = _Counters.from_buffer_copy(counters), {}
    yield growth
    for name, _ in _Counters._fields_:
        growth[name] = getattr(counters, name) - getattr(before, name)


def call(name, *args):
    """Calls the driver in its context, as PyTorch's CUDA runtime would."""
    driver, context, reason = _library(), c_void_p(), ctypes.c_char_p()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    error = getattr(driver, name)(*args)
    driver.cuGetErrorString(error, byref(reason))
    driver.cuCtxPopCurrent_v2(None)
    driver.cuDevicePrimaryCtxRelease_v2(0)
    if error:
        raise RuntimeError(f"{name}: {reason.value.decode()}")


def create(name, *args):
    """Calls a function whose first parameter receives a handle, and gives that."""
    handle = c_void_p()
    call(name, byref(handle), *args)
    return handle


def new_stream():
    return create("cuStreamCreate", 1)


def allocate(nbytes):
    return create("cuMemAlloc_v2", c_size_t(max(nbytes, 1))).value


def upload(address, tensor, stream=None):
    source, nbytes = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
    call("cuMemcpyHtoDAsync_v2", c_uint64(address), source, nbytes, stream)


def download(tensor, address, stream=None):
    """Fills a dense tensor once the stream, and no other, has done its work."""
    target, nbytes = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
    call("cuMemcpyDtoHAsync_v2", target, c_uint64(address), nbytes, stream)
    return tensor
