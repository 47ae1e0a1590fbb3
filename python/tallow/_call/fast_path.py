"""The fast path into a CPU function that takes and returns nothing but tensors of static shapes.

For a small model, the general path costs several times as much as the model does.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

from tallow._bindings import abi, runtime
from tallow._call.signature import Output, Signature, TensorInput
from tallow._torch import empty_strided_cpu


def suits(function: runtime.Function, signature: Signature) -> bool:
    """Whether the arguments are the function's inputs, and its results are the outputs."""
    values = [*function.inputs, *function.results]
    return (
        function.is_plain
        and bool(function.results)
        and not any(x.is_scalar or x.dtype.is_complex or abi.DYNAMIC in x.shape for x in values)
        and all(structure.is_leaf() for structure in signature.structures)
        and list(signature.inputs) == list(range(signature.positional))
        and signature.positional == len(signature.names)
        and all(
            isinstance(spec, TensorInput) and not spec.order and not spec.storage
            for spec in signature.inputs.values()
        )
        and not (signature.state or signature.writes or signature.constraints)
        and not signature.assignments
        and signature.outputs == [Output(i) for i in range(len(function.results))]
    )


class FastPath:
    """Gives the results, or None for arguments that the general path has to convert or refuse."""

    def __init__(self, function: runtime.Function, signature: Signature) -> None:
        self._function = function
        self._minds_gradients = torch.is_grad_enabled if signature.takes_gradients else lambda: True
        self._inputs = [
            (i * runtime.TENSOR_WORDS, info.dtype, info.shape)
            for i, info in enumerate(function.inputs)
        ]
        self._results = [
            (i * runtime.TENSOR_WORDS, info.shape, _strides(info.shape), info.dtype)
            for i, info in enumerate(function.results, len(function.inputs))
        ]
        self._threads_word = (len(self._inputs) + len(self._results)) * runtime.TENSOR_WORDS
        # Without a prototype, arguments that are ctypes' own already are passed as they are.
        self._call = runtime.library()["tallow_context_call_sized"]
        self._idle: list[tuple[Any, list[Any]]] = []  # frames that no thread is using

    def __call__(self, args: Sequence[Any]) -> list[torch.Tensor] | None:
        if len(args) != len(self._inputs):
            return None
        try:
            frame, arguments = pair = self._idle.pop()
        except IndexError:
            frame, arguments = pair = self._new_frame()
        for position, (word, dtype, shape) in enumerate(self._inputs):
            x = args[position]
            if not (
                type(x) is torch.Tensor
                and x.dtype is dtype
                and x.layout is torch.strided
                and x.is_cpu
                and x.shape == shape
                and x.is_contiguous()
                and not x.is_neg()
                and not (x.requires_grad and self._minds_gradients())
            ):
                self._idle.append(pair)
                return None
            frame[word] = abi.address_of(x)
        results = []
        for word, shape, strides, dtype in self._results:
            results.append(result := empty_strided_cpu(shape, strides, dtype))
            frame[word] = result.data_ptr() or abi.ALIGNMENT  # null would ask for memory
        frame[self._threads_word] = runtime.thread_count()
        if status := self._call(*arguments):
            runtime.check(status)
        self._idle.append(pair)
        return results

    def _new_frame(self) -> tuple[Any, list[Any]]:
        frame = self._function.new_frame()
        handle, *words = self._function.arguments_for(frame)
        return frame, [handle, *map(ctypes.c_int64, words)]


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()
