"""The fast path into a CPU function that takes and returns nothing but tensors of static shapes.

For a small model, the general path costs several times as much as the model does.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tallow._bindings import abi, runtime
from tallow._call.signature import Output, Signature, TensorInput
from tallow._torch import empty_strided_cpu, tensors_like

_MANY_INPUTS = 8  # from which it pays to check them all in one call
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def suits(function: runtime.Function, signature: Signature) -> bool:
    """Whether the arguments' leaves are the function's inputs, and its results are the outputs."""
    values = [*function.inputs, *function.results]
    return (
        function.is_plain
        and bool(function.results)
        and not any(x.is_scalar or abi.DYNAMIC in x.shape for x in values)
        and list(signature.inputs) == list(range(sum(x.num_leaves for x in signature.structures)))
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
        self._input_words = slice(0, len(self._inputs) * runtime.TENSOR_WORDS, runtime.TENSOR_WORDS)
        self._are_like_accepted: Callable[..., bool] | None = None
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
        if self._are_like_accepted and self._are_like_accepted(*args):
            frame[self._input_words] = list(map(abi.address_of, args))
        elif not self._accept(args, frame):
            self._idle.append(pair)
            return None
        results = []
        for word, shape, strides, dtype in self._results:
            results.append(result := empty_strided_cpu(shape, strides, dtype))
            frame[word] = result.data_ptr() or abi.ALIGNMENT  # null would ask for memory
        frame[self._threads_word] = runtime.thread_count()
        if status := self._call(*arguments):
            runtime.check(status)
        self._idle.append(pair)
        return results

    def _accept(self, args: Sequence[Any], frame: Any) -> bool:
        """Checks the tensors one by one, and puts their addresses in the frame."""
        for position, (word, dtype, shape) in enumerate(self._inputs):
            x = args[position]
            if not (
                type(x) in _PLAIN_TYPES
                and x.dtype is dtype
                and x.layout is torch.strided
                and x.is_cpu
                and x.shape == shape
                and x.is_contiguous()
                and not (x.is_neg() or x.is_conj())
                and not (x.requires_grad and self._minds_gradients())
            ):
                return False
            frame[word] = abi.address_of(x)
        if len(args) >= _MANY_INPUTS and not any(x.requires_grad for x in args):
            self._are_like_accepted = tensors_like(args)
        return True

    def _new_frame(self) -> tuple[Any, list[Any]]:
        frame = self._function.new_frame()
        handle, *words = self._function.arguments_for(frame)
        return frame, [handle, *map(ctypes.c_int64, words)]


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()
