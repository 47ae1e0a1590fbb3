"""Checks a call's arguments, runs the compiled function, and nests its results."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from tallow._bindings import abi, runtime
from tallow._call import fast_path, gradients, settings
from tallow._call.binder import Binder
from tallow._call.caches import Fields
from tallow._call.conversions import as_tensor, can_share, node_types
from tallow._call.memory import Geometry
from tallow._call.places import Variable, overwrite
from tallow._call.signature import Output, Signature, TensorInput
from tallow._call.watch import Watch
from tallow._torch import (
    autograd_profiler_is_on,
    is_recording_ops,
    pytree,
    recording_function,
    view_base,
)
from tallow.errors import ArgumentError

_UPDATE_PREFIX = "tallow.update."  # as in abi.h
_STATE_PREFIX = "tallow.state."


class ModelCaller:
    """Takes and returns what the model does, and writes to what it writes to."""

    def __init__(
        self, function: runtime.Function, signature: Signature, watch: Watch | None = None
    ) -> None:
        self._function = function
        self._signature = signature
        self._watch = watch
        self._inputs = [(leaf, spec.prepare) for leaf, spec in signature.inputs.items()]
        self._tensors = {
            leaf: spec for leaf, spec in signature.inputs.items() if isinstance(spec, TensorInput)
        }
        for spec in self._tensors.values():
            spec.takes_cuda = function.takes_cuda
        self._state = signature.state_leaves
        self._arguments = {k: x.name for k, x in self._tensors.items() if k not in self._state}
        self._arguments |= {leaf: matrix.name for leaf, matrix in signature.sparse.items()}
        self._binder = Binder(signature)
        self._single = signature.output_structure.is_leaf()
        self._nest = _nester(signature.output_structure)
        self._assignments = [(x, _nester(x.structure)) for x in signature.assignments]
        self._is_flat = signature.positional == len(signature.names) and all(
            x.is_leaf() for x in signature.structures
        )
        is_simple = fast_path.suits(function, signature)
        self._fast_path = fast_path.FastPath(function, signature) if is_simple else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature
        if self._watch:
            self._watch.check()
        if signature.settings:
            settings.check(signature.settings, is_saved=not self._watch)
        is_transforming = is_recording_ops()
        fast = self._fast_path
        is_profiled = autograd_profiler_is_on()
        if fast and not is_transforming and not is_profiled:
            given = args if self._is_flat and not kwargs else self._binder.bind(args, kwargs)[1]
            if results := fast(given):
                return results[0] if self._single else self._nest(results)
        values, leaves = self._binder.bind(args, kwargs)
        try:
            inputs = [prepare(leaves[leaf]) for leaf, prepare in self._inputs]
        except ArgumentError:
            if not any(isinstance(x, np.ndarray | np.generic) for x in leaves):
                raise
            leaves = self._with_tensors(leaves)
            inputs = [prepare(leaves[leaf]) for leaf, prepare in self._inputs]
        for leaf, baked in signature.baked.items():
            baked.check(leaves[leaf], signature.defaults)
        if signature.constraints:
            signature.constraints.check(leaves)
        if not signature.takes_conjugates:
            self._check_resolved(leaves)
        if is_transforming:
            for leaf, name in self._arguments.items():
                gradients.check_transforms(name, leaves[leaf])
        if signature.writes:
            self._check_unshared(leaves)
        differentiable = self._differentiable(leaves)

        results = _record(self._function, inputs) if is_profiled else self._function(inputs)

        if differentiable:
            results = gradients.refuse_backward(results, differentiable)
        if signature.writes:
            self._write(leaves, results)
        outputs = [_value(output, leaves, results) for output in signature.outputs]
        if signature.assignments:
            self._assign(values, leaves, results)
        return outputs[0] if self._single else self._nest(outputs)

    def _with_tensors(self, leaves: Sequence[Any]) -> list[Any]:
        """In place of the NumPy arrays. A write to one of them must reach the caller's memory."""
        converted = list(leaves)
        for leaf, name in self._arguments.items():
            given = leaves[leaf]
            if isinstance(given, np.generic) and leaf not in self._signature.writes:
                given = np.asarray(given)
            converted[leaf] = as_tensor(given, f"argument '{name}'")
            is_array = converted[leaf] is not given
            if is_array and leaf in self._signature.writes and not can_share(given):
                raise ArgumentError(
                    f"argument '{name}' is written to, but it is an array that is read-only, "
                    "reversed or in another byte order: pass its copy()"
                )
        return converted

    def _differentiable(self, leaves: Sequence[Any]) -> dict[str, torch.Tensor]:
        """The arguments whose gradients a backward pass could ask for."""
        found = {k: name for k, name in self._arguments.items() if leaves[k].requires_grad}
        if found and not self._signature.takes_gradients:
            raise ArgumentError(
                f"argument '{next(iter(found.values()))}' requires a gradient, and the model asks "
                'whether it does: detach it, or use torch.compile(model, backend="tallow")'
            )
        if not found or not torch.is_grad_enabled():
            return {}
        for leaf, name in found.items():
            base = leaves[leaf] if view_base(leaves[leaf]) is None else view_base(leaves[leaf])
            if leaf in self._signature.writes and base.is_leaf:
                raise ArgumentError(
                    f"argument '{name}' is written to, but it is a leaf that requires a gradient: "
                    "call the model under torch.no_grad()"
                )
        return {name: leaves[leaf] for leaf, name in found.items()}

    def _check_resolved(self, leaves: Sequence[Any]) -> None:
        for leaf, name in self._arguments.items():
            if leaves[leaf].is_conj() or leaves[leaf].is_neg():
                raise ArgumentError(
                    f"argument '{name}' is a lazy conjugate or negation, which the model can tell "
                    "from plain data: pass its resolve_conj().resolve_neg()"
                )

    def _check_unshared(self, leaves: Sequence[Any]) -> None:
        """The program was traced as if a write to one tensor could not be seen in another."""
        places = {leaf: Geometry.of(leaves[leaf]) for leaf in self._tensors}
        spans = {leaf: place.span() for leaf, place in places.items()}
        for written in self._signature.writes:
            own, other = spans[written], "itself" if places[written].overlaps_itself() else None
            for leaf, span in spans.items():
                is_near = leaf != written and span.start < own.stop and own.start < span.stop
                if is_near and places[written].overlaps(places[leaf]):
                    other = repr(self._tensors[leaf].name)
            if self._watch and (weight := self._watch.weight_under(leaves[written])):
                other = repr(weight)
            if other:
                raise ArgumentError(
                    f"argument '{self._tensors[written].name}' is written to, so it must not "
                    f"share memory with {other}: pass a clone"
                )

    def _write(self, leaves: Sequence[Any], results: Sequence[Any]) -> None:
        for leaf, position in self._signature.writes.items():
            spec, target, result = self._tensors[leaf], leaves[leaf], results[position]
            if result.requires_grad and leaf in self._arguments and not spec.storage:
                target.copy_(result)
            elif target.is_inference():
                with torch.inference_mode():
                    spec.target(target).copy_(result.detach())
            else:
                spec.target(target).copy_(result.detach())

    def _assign(self, values: Sequence[Any], leaves: Sequence[Any], results: Sequence[Any]) -> None:
        for assignment, nest in self._assignments:
            outputs = [_value(output, leaves, results) for output in assignment.outputs]
            value = nest(outputs)
            if isinstance(assignment.target, Variable):
                assignment.target.set(value)
            else:
                overwrite(values[assignment.target], value)
        if self._watch:
            self._watch.attributes.accept_own_assignments()


def _record(function: runtime.Function, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Shows a call in `torch.profiler`."""
    with recording_function(f"tallow::{function.name}", inputs):
        return function(inputs)


def _value(output: Output, leaves: Sequence[Any], results: Sequence[Any]) -> Any:
    if output.leaf is not None:
        return leaves[output.leaf]
    if output.result is None:
        return output.constant
    if output.view and (view := output.view.take(leaves, results)) is not None:
        return view
    return results[output.result].item() if output.is_scalar else results[output.result]


def _nester(structure: pytree.TreeSpec) -> Callable[[Iterable[Any]], Any]:
    is_plain = node_types(structure).isdisjoint((torch.Size, Fields))
    return structure.unflatten if is_plain else functools.partial(_nest, structure)


def _nest(structure: pytree.TreeSpec, leaves: Iterable[Any]) -> Any:
    """PyTorch's own way makes a tuple of a `torch.Size`, and knows nothing of caches."""
    rest = iter(leaves)
    if structure.is_leaf():
        return next(rest)
    children = [_nest(x, itertools.islice(rest, x.num_leaves)) for x in structure.children()]
    if structure.type is torch.Size:
        return torch.Size(children)
    if structure.type is Fields:
        return Fields.join(children, structure.context).build()
    return pytree.SUPPORTED_NODES[structure.type].unflatten_fn(children, structure.context)


class FunctionCaller:
    """A function of IR. It takes tensors, or numbers for scalars, and gives one or a tuple."""

    def __init__(self, function: runtime.Function) -> None:
        self._function = function
        self._inputs = [
            TensorInput(info.name or f"args[{i}]", info.dtype, info.shape)
            for i, info in enumerate(function.inputs)
        ]
        for spec in self._inputs:
            spec.takes_cuda = function.takes_cuda
        inputs = {f"{_UPDATE_PREFIX}{i}": i for i in range(len(self._inputs))}
        self._updated = {  # a result's position to that of the argument whose new value it is
            i: inputs[info.name] for i, info in enumerate(function.results) if info.name in inputs
        }

    def _check_unshared(self, args: Sequence[Any]) -> None:
        places = {i: Geometry.of(x) for i, x in enumerate(args) if torch.is_tensor(x)}
        for written in self._updated.values():
            own = places.get(written)
            others = (place for i, place in places.items() if i != written)
            if not own or own.overlaps_itself() or any(map(own.overlaps, others)):
                raise ArgumentError(
                    f"argument '{self._inputs[written].name}' is written to, so it must be a "
                    "tensor, and must not share memory with itself or another: pass a clone"
                )

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._inputs):
            raise ArgumentError(f"expected {len(self._inputs)} argument(s), but got {len(args)}")
        pairs = zip(self._inputs, args, strict=True)
        inputs = [spec.prepare(_in_abi_form(x, spec.dtype)) for spec, x in pairs]
        named = {s.name: x for s, x in zip(self._inputs, args, strict=True) if torch.is_tensor(x)}
        if is_recording_ops():
            for name, tensor in named.items():
                gradients.check_transforms(name, tensor)
        if self._updated:
            self._check_unshared(args)
        results = _record(self._function, inputs)
        differentiable = {name: x for name, x in named.items() if x.requires_grad}
        if differentiable and torch.is_grad_enabled():
            results = gradients.refuse_backward(results, differentiable)
        for position, argument in self._updated.items():
            args[argument].copy_(results[position])
        outputs = tuple(
            result.item() if info.is_scalar else result
            for i, (result, info) in enumerate(zip(results, self._function.results, strict=True))
            if i not in self._updated and not info.name.startswith(_STATE_PREFIX)
        )
        return outputs[0] if len(outputs) == 1 else outputs


def _in_abi_form(value: Any, dtype: torch.dtype) -> Any:
    """Gives numbers, arrays and uint8 the form in which the ABI carries them."""
    if type(value) is torch.Tensor and value.dtype is dtype:
        return value
    value = as_tensor(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ArgumentError(f"the argument {value} needs over 64 bits")
    if isinstance(value, int | float | complex):
        number = torch.tensor(value, device="cpu")
        fits = torch.can_cast(number.dtype, dtype)
        return torch.tensor(value, dtype=dtype, device="cpu") if fits else number
    if isinstance(value, torch.Tensor) and (value.dtype, dtype) == (torch.uint8, torch.int8):
        return abi.dense(value).view(dtype)
    return value
