"""The callables that compiling gives: they check arguments, run the code and shape its results."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from tallow import abi, direct, runtime, saving
from tallow.errors import ArgumentError
from tallow.signature import Signature, TensorInput


class CompiledModel:
    """Takes and returns what the model does, and writes to what it writes to."""

    def __init__(self, function: runtime.Function, signature: Signature) -> None:
        self._function = function
        self._signature = signature
        self._inputs = [(leaf, spec.prepare) for leaf, spec in signature.inputs.items()]
        self._tensors = {
            leaf: spec for leaf, spec in signature.inputs.items() if isinstance(spec, TensorInput)
        }
        for spec in self._tensors.values():
            spec.takes_cuda = function.takes_cuda
        self._flat = all(structure.is_leaf() for structure in signature.structures)
        self._single = signature.output_structure.is_leaf()
        self._direct = direct.DirectCall(function) if direct.suits(function, signature) else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature
        if self._direct and not kwargs and (results := self._direct(args)):
            return results[0] if self._single else signature.output_structure.unflatten(results)
        leaves: Sequence[Any] = args
        if kwargs or not len(args) == signature.positional == len(signature.names):
            leaves = self._bind(args, kwargs)
        if not self._flat:
            leaves = self._flatten(leaves)
        if signature.state:
            leaves = [*leaves, *signature.state]
        for leaf, matrix in signature.sparse.items():
            leaves = [*leaves, *matrix.split(leaves[leaf])]

        inputs = [prepare(leaves[leaf]) for leaf, prepare in self._inputs]
        for leaf, baked in signature.baked.items():
            baked.check(leaves[leaf])
        if signature.constraints:
            signature.constraints.check(leaves)
        if signature.writes:
            self._check_unshared(leaves)

        results = self._function(inputs)

        for leaf, result in signature.writes.items():
            self._tensors[leaf].target(leaves[leaf]).copy_(results[result])
        outputs = []
        for output in signature.outputs:
            if output.result is not None:
                tensor = results[output.result]
                outputs.append(tensor.item() if output.is_scalar else tensor)
            else:
                outputs.append(output.constant if output.leaf is None else leaves[output.leaf])
        return outputs[0] if self._single else signature.output_structure.unflatten(outputs)

    @property
    def device_name(self) -> str:
        """What it runs on. Asking chooses a GPU and uploads the weights, as a first call would."""
        return self._function.module.device_name()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a module for `tallow.load` and `tallow-run`, with the buffers as they are now."""
        saving.save_module(self._function, self._signature, folder)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        names, positional = self._signature.names, self._signature.positional
        rest = names[len(args) :]
        if len(args) > positional or set(kwargs) != set(rest):
            expected = [*names[:positional], *(f"{name}=..." for name in names[positional:])]
            keywords = f" and the keywords {list(kwargs)}" if kwargs else ""
            raise ArgumentError(
                f"expected {len(names)} argument(s) ({', '.join(expected)}), "
                f"but got {len(args)}{keywords}"
            )
        return [*args, *(kwargs[name] for name in rest)]

    def _flatten(self, args: Sequence[Any]) -> list[Any]:
        leaves = []
        signature = self._signature
        for name, structure, value in zip(signature.names, signature.structures, args, strict=True):
            try:
                leaves += structure.flatten_up_to(value)
            except ValueError as error:
                message = f"argument '{name}' is not nested as the example was: {error}"
                raise ArgumentError(message) from None
        return leaves

    def _check_unshared(self, leaves: Sequence[Any]) -> None:
        """The program was traced as if a write to one argument could not be seen in another."""
        spans = {leaf: _span(leaves[leaf]) for leaf in self._tensors}
        for written in self._signature.writes:
            own = spans[written]
            near = (
                i for i, span in spans.items() if span.start < own.stop and own.start < span.stop
            )
            for leaf in near:
                if leaf != written and _overlap(leaves[written], leaves[leaf]):
                    raise ArgumentError(
                        f"argument '{self._tensors[written].name}' is written to, so it must not "
                        f"share memory with '{self._tensors[leaf].name}'"
                    )


def _span(tensor: torch.Tensor) -> range:
    """The addresses from a tensor's first byte to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


def _overlap(x: torch.Tensor, y: torch.Tensor) -> bool:
    first, second = _span(x), _span(y)
    if max(first.start, second.start) >= min(first.stop, second.stop):
        return False
    # The two may still interleave, as the halves of each row of a matrix do.
    start = min(first.start, second.start)
    marks = torch.zeros(max(first.stop, second.stop) - start, dtype=torch.bool, device="cpu")

    def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
        width = tensor.element_size()
        strides = [step * width for step in tensor.stride()]
        return marks.as_strided((*tensor.shape, width), (*strides, 1), tensor.data_ptr() - start)

    bytes_of(x).fill_(True)
    return bool(bytes_of(y).any())


class CompiledFunction:
    """A function of IR. It takes tensors, or numbers for scalars, and gives one or a tuple."""

    def __init__(self, function: runtime.Function) -> None:
        self._function = function
        self._inputs = [
            TensorInput(port.name or f"args[{i}]", port.dtype, port.shape)
            for i, port in enumerate(function.inputs)
        ]
        for spec in self._inputs:
            spec.takes_cuda = function.takes_cuda

    @property
    def device_name(self) -> str:
        """What it runs on. Asking chooses a GPU and uploads the weights, as a first call would."""
        return self._function.module.device_name()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the whole module, for `tallow.load` and `tallow-run`."""
        saving.save_module(self._function, None, folder)

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._inputs):
            raise ArgumentError(f"expected {len(self._inputs)} argument(s), but got {len(args)}")
        pairs = zip(self._inputs, args, strict=True)
        results = self._function([spec.prepare(_as_tensor(x, spec.dtype)) for spec, x in pairs])
        outputs = tuple(
            result.item() if port.is_scalar else result
            for result, port in zip(results, self._function.results, strict=True)
        )
        return outputs[0] if len(outputs) == 1 else outputs


def _as_tensor(value: Any, dtype: torch.dtype) -> Any:
    """Gives numbers, and uint8, the form in which the ABI carries them."""
    if isinstance(value, int | float | complex):
        number = torch.tensor(value, device="cpu")
        fits = torch.can_cast(number.dtype, dtype)
        return torch.tensor(value, dtype=dtype, device="cpu") if fits else number
    if isinstance(value, torch.Tensor) and (value.dtype, dtype) == (torch.uint8, torch.int8):
        return abi.dense(value).view(dtype)
    return value
