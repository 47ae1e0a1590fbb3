"""Notices changes to the tensors and arrays whose values were copied into a compiled model.

A version counter shows every write but those through `.data`, NumPy or a raw pointer. So each call
also hashes the small weights whole, and samples of the others. Only when one of these signs moves
is a weight hashed whole, since it may have been given the values that it had.
"""

import ctypes
import operator
import random
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import torch

from tallow import abi, runtime, sparse
from tallow.memory import Geometry

_WHOLE_BYTES = 64 << 10  # for all the weights that are hashed whole at each call
_SAMPLES, _SAMPLE_BYTES = 16, 64

_version_of = operator.attrgetter("_version")
_shape_of = operator.attrgetter("shape")


def _hasher(spans: Iterable[range]) -> Any:
    """A function that gives the hash of what those addresses then hold."""
    words = [word for span in spans for word in (span.start, len(span))]
    arguments = (ctypes.c_int64 * len(words))(*words), len(words) // 2
    hash_spans = runtime.library().tallow_hash_spans
    return lambda: hash_spans(*arguments)


def _parts(weight: Any) -> list[Any]:
    return list(sparse.parts_of(weight).values()) if sparse.is_sparse(weight) else [weight]


def _span(part: Any) -> range:
    if isinstance(part, torch.Tensor):
        return Geometry.of(part).span()
    return Geometry(part.ctypes.data, part.shape, part.strides, part.itemsize).span()


def digest(weight: Any) -> tuple[Any, ...]:
    """Differs for weights that differ, in their type or in any byte."""
    if not isinstance(weight, torch.Tensor):
        return weight.dtype.str, weight.shape, hash(weight.tobytes())
    dense = [abi.dense_weight(part) for part in _parts(weight)]
    return weight.dtype, weight.shape, weight.layout, _hasher(map(_span, dense))()


def can_watch(value: Any) -> bool:
    """Whether it is a tensor or a NumPy array with memory of its own."""
    if not isinstance(value, torch.Tensor):
        return hasattr(type(value), "ctypes") and hasattr(type(value), "__array_interface__")
    is_plain = type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_matrix = sparse.is_sparse(value) and value.dim() == value.sparse_dim() == 2
    is_dense = value.layout is torch.strided and not value.is_nested and not value.is_quantized
    return is_plain and (value.is_cpu or value.is_cuda) and (is_dense or is_matrix)


def _samples(span: range, chance: random.Random) -> list[range]:
    """One from each stretch, at a place that no row length lines up with."""
    stretch = len(span) // _SAMPLES
    if stretch <= _SAMPLE_BYTES:
        return [span]
    room = stretch // _SAMPLE_BYTES
    starts = (i * stretch + chance.randrange(room) * _SAMPLE_BYTES for i in range(_SAMPLES))
    return [span[start : start + _SAMPLE_BYTES] for start in starts]


class _Signs:
    """Reads what is quick to read of some weights. It keeps their memory, but not them, alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        tensors = [x for x in weights if isinstance(x, torch.Tensor)]
        self._counted = [weakref.ref(x) for x in tensors if not x.is_inference()]
        self._dense = [weakref.ref(x) for x in tensors if x.layout is torch.strided]
        parts = sorted((part for x in weights for part in _parts(x)), key=lambda x: len(_span(x)))
        self._memory = [x.untyped_storage() if isinstance(x, torch.Tensor) else x for x in parts]
        self._places = self._read_places()
        spans, self._on_gpu = [], []
        budget, chance = _WHOLE_BYTES, random.Random(0)
        for part, memory in zip(parts, self._memory, strict=True):
            span = _span(part)
            if getattr(part, "is_cuda", False):
                self._on_gpu.append(_gpu_samples(memory, span))
            else:
                budget -= len(span)
                spans += [span] if budget >= 0 else _samples(span, chance)
        self._hash = _hasher(spans)
        self._expected = self._hash()
        self._expected_on_gpu = self._read_gpu()

    def _read_places(self) -> tuple[list[Any], ...]:
        dense: list[Any] = list(map(operator.call, self._dense))
        return (
            list(map(_version_of, map(operator.call, self._counted))),
            list(map(torch.Tensor.data_ptr, dense)),
            list(map(_shape_of, dense)),
            list(map(torch.Tensor.stride, dense)),
        )

    def _read_gpu(self) -> torch.Tensor | None:
        if not self._on_gpu:
            return None
        return torch.cat([x.to(self._on_gpu[0].device) for x in self._on_gpu])

    def are_as_before(self) -> bool:
        try:
            # The addresses are read only once they are known to be the weights' still.
            if self._read_places() != self._places or self._hash() != self._expected:
                return False
        except (AttributeError, TypeError, RuntimeError):  # One has just been deleted, or swapped.
            return False
        if self._expected_on_gpu is None or torch.cuda.is_current_stream_capturing():
            return True
        return self._expected_on_gpu.equal(self._read_gpu())  # type: ignore[arg-type]


def _gpu_samples(memory: torch.UntypedStorage, span: range) -> torch.Tensor:
    whole = torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)
    first = span.start - memory.data_ptr()
    # An odd step reaches every byte of an element in turn.
    return whole[first : first + len(span) : len(span) // (_SAMPLES * _SAMPLE_BYTES) | 1]


class WeightWatch:
    def __init__(self, weights: Iterable[tuple[str, Any]]) -> None:
        signs: list[_Signs] = []
        self._signs = signs  # is emptied when a weight is deleted, so that its memory is freed
        unique = {id(x): (name, x) for name, x in reversed(list(weights)) if can_watch(x)}
        self._weights: list[tuple[str, Any, Any]] = [
            (name, weakref.ref(x, lambda _: signs.clear()), digest(x))
            for name, x in reversed(unique.values())
        ]
        self._by_storage: dict[int, list[tuple[str, Any]]] = {}
        for name, reference, _ in self._weights:
            if _is_dense(weight := reference()):
                key = weight.untyped_storage().data_ptr()
                self._by_storage.setdefault(key, []).append((name, reference))
        self._signs[:] = [_Signs([x for _, x in unique.values()])]

    def change(self) -> str | None:
        """The name of the first weight that has other values than it had."""
        for signs in self._signs:
            if signs.are_as_before():
                return None
        alive = [(name, x, old) for name, ref, old in self._weights if (x := ref()) is not None]
        for name, weight, old in alive:
            if not _has_memory(weight) or digest(weight) != old:
                return name
        self._signs[:] = [_Signs([x for _, x, _ in alive])]
        return None

    def weight_under(self, tensor: torch.Tensor) -> str | None:
        """The name of a weight that shares memory with the tensor."""
        for name, reference in self._by_storage.get(tensor.untyped_storage().data_ptr(), ()):
            weight = reference()
            if weight is not None and Geometry.of(weight).overlaps(Geometry.of(tensor)):
                return name
        return None


def _is_dense(weight: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(weight, torch.Tensor) and weight.layout is torch.strided


def _has_memory(weight: Any) -> bool:
    """A weight may have been moved to the meta device, or had its storage freed."""
    is_freed = _is_dense(weight) and weight.untyped_storage().nbytes() < len(_span(weight))
    return can_watch(weight) and not is_freed
