"""Stands in for the CUDA tensors and streams that a PyTorch for the CPU does not have."""

import ctypes
import types

import torch

import mock_cuda

GPU = torch.device("cuda", 0)


class CudaTensor(torch.Tensor):
    """Has its values in the mock's memory. It knows only what a call needs to ask of it."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda, is_cpu, device = True, False, GPU

    def __new__(cls, shape, dtype, offset=0):
        tensor = torch.Tensor._make_subclass(cls, torch.empty(shape, dtype=dtype))
        tensor.address = mock_cuda.allocate(tensor.nbytes + offset) + offset
        return tensor

    def data_ptr(self):
        return self.address

    const_data_ptr = data_ptr

    def to(self, device):
        return self if device == GPU else self.cpu()

    def cpu(self):
        return mock_cuda.download(torch.empty(self.shape, dtype=self.dtype), self.address, stream())


def to_gpu(tensor, offset=0):
    """A copy that is ready in the order of the current stream, `offset` bytes into its memory."""
    copy = CudaTensor(tensor.shape, tensor.dtype, offset)
    mock_cuda.upload(copy.address, tensor.contiguous(), stream())
    return copy


def stream():
    return ctypes.c_void_p(torch.cuda.current_stream(GPU).cuda_stream)


def use_stream(monkeypatch, handle):
    """Makes PyTorch allocate CUDA tensors from the mock, and makes this its current stream."""

    def empty(shape, *, dtype, device):
        return CudaTensor(shape, dtype) if device == GPU else torch.empty(shape, dtype=dtype)

    current = types.SimpleNamespace(cuda_stream=handle.value or 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current)
    patched = types.SimpleNamespace(**vars(torch) | {"empty": empty})
    monkeypatch.setattr("tallow._bindings.runtime.torch", patched)
