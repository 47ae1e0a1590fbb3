"""Notices changes to the tensors and arrays whose values were copied into a compiled model.

A version counter shows every write but those through `.data`, NumPy or a raw pointer. So the
kernel tracks the writes to a weight's whole pages, and each call hashes the rest. A large weight
whose pages cannot be tracked is sampled. Only when one of these signs moves is a weight hashed
whole, since it may have been given the values that it had.

Asking PyTorch about each weight would cost 4% of a call to a small transformer. So the signs are
read in one pass over the memory of its C++ objects.
"""

import ctypes
import functools
import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeGuard

import torch

from tallow._bindings import abi
from tallow._bindings.spans import Spans
from tallow._call import sparse
from tallow._call.memory import Geometry, storage_address
from tallow._call.pages import TRACKABLE_BYTES, PageWatch, is_trackable, outside
from tallow._call.places import Place
from tallow._call.references import refer_to
from tallow._torch import impl_address

_SMALL_MODEL_BYTES = 256 << 10  # up to which all weights are hashed whole at each call
_SAMPLES, _LINE_BYTES = 6, 64  # so each third of a fused weight has two
# What follows an object's counts of references. For a tensor that is its storage, version counter,
# shape, strides and dtype, and for a storage its address and its size.
_TENSOR_FIELDS, STORAGE_FIELDS, _COUNTER_FIELDS = range(16, 168), range(16, 56), range(16, 20)


def fields_at(address: int, offsets: range) -> range:
    return range(address + offsets.start, address + offsets.stop)


def _words(tensor: torch.Tensor) -> list[int]:
    fields = header_of(tensor)
    return list((ctypes.c_int64 * (len(fields) // 8)).from_address(fields.start))


@functools.cache
def _counter_word() -> int:
    """Which of a tensor's words points to its version counter: `.data` alone does not share it."""
    with torch.inference_mode(False):
        tensor = torch.empty(1, device="cpu")
        tensors = tensor, tensor.detach(), tensor.data
    return next(
        i for i, (x, y, z) in enumerate(zip(*map(_words, tensors), strict=True)) if x == y != z
    )


def header_of(tensor: torch.Tensor) -> range:
    """The addresses that hold its storage, its shape, its strides and its dtype."""
    return fields_at(impl_address(tensor), _TENSOR_FIELDS)


def counter_of(tensor: torch.Tensor) -> range:
    """Those of its version counter. An inference tensor has none."""
    if tensor.is_inference():
        return range(0)
    return fields_at(_words(tensor)[_counter_word()], _COUNTER_FIELDS)


@functools.cache
def _impl_field() -> range:
    """Where a tensor's Python object points to its C++ one, which `swap_tensors` replaces."""
    tensor = torch.empty(1, device="cpu")
    words = (ctypes.c_int64 * (torch.Tensor.__basicsize__ // 8)).from_address(id(tensor))
    offset = 8 * list(words).index(impl_address(tensor))
    return range(offset, offset + 8)


def impl_pointer_of(tensor: torch.Tensor) -> range:
    return fields_at(id(tensor), _impl_field())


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
    return weight.dtype, weight.shape, weight.layout, *Spans(map(_span, dense)).hashes()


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
    lines = len(span) // _LINE_BYTES
    stretch = lines // _SAMPLES
    starts = ((i * stretch + chance.randrange(stretch)) * _LINE_BYTES for i in range(_SAMPLES))
    return [span[start : start + _LINE_BYTES] for start in starts]


class _Signs:
    """Reads what is quick to read of some weights. It keeps their memory, but not them, alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        # Going by address spares misses in the TLB.
        tensors = sorted((x for x in weights if torch.is_tensor(x)), key=impl_address)
        placed = [(part, _span(part)) for x in weights for part in _parts(x)]
        placed.sort(key=lambda pair: pair[1].start)
        parts = [part for part, _ in placed]
        self._memory = [x.untyped_storage() if isinstance(x, torch.Tensor) else x for x in parts]
        # In this order, each address is read only once it is known to be in use still.
        spans = list(map(impl_pointer_of, sorted(tensors, key=id)))
        spans += map(header_of, tensors)
        storages = sorted(
            impl_address(x) for x in self._memory if isinstance(x, torch.UntypedStorage)
        )
        spans += [fields_at(address, STORAGE_FIELDS) for address in storages]
        spans += sorted(filter(None, map(counter_of, tensors)), key=lambda span: span.start)
        is_small = sum(len(span) for _, span in placed) <= _SMALL_MODEL_BYTES
        self._pages = PageWatch(
            span if is_trackable(part) and not is_small else range(0) for part, span in placed
        )
        self._on_gpu, chance = [], random.Random(0)
        for (part, span), memory, pages in zip(
            placed, self._memory, self._pages.tracked, strict=True
        ):
            if getattr(part, "is_cuda", False):
                self._on_gpu.append(_gpu_samples(memory, span))
            elif pages or is_small or len(span) < TRACKABLE_BYTES:
                spans += outside(pages, span)
            else:
                spans += _samples(span, chance)
        self.spans = Spans(spans)
        self._expected_on_gpu = self._read_gpu() if self._on_gpu else None

    def _read_gpu(self) -> torch.Tensor:
        return torch.cat([x.to(self._on_gpu[0].device) for x in self._on_gpu])

    def are_as_before(self) -> bool:
        if not (self.spans.are_unchanged() and self._pages.is_clean()):
            return False
        if self._expected_on_gpu is None or torch.cuda.is_current_stream_capturing():
            return True
        return self._expected_on_gpu.equal(self._read_gpu())


def _gpu_samples(memory: torch.UntypedStorage, span: range) -> torch.Tensor:
    whole = torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)
    first = span.start - memory.data_ptr()
    # An odd step reaches every byte of an element in turn.
    return whole[first : first + len(span) : len(span) // (_SAMPLES * _LINE_BYTES) | 1]


class Weight(NamedTuple):
    name: str
    value: Any  # a tensor or an array
    is_in_program: bool  # rather than only looked at
    places: Sequence[Place] = ()  # where the model keeps it


class WeightWatch:
    def __init__(self, weights: Iterable[Weight]) -> None:
        signs: list[_Signs] = []
        self._signs = signs

        def let_go(_: Any) -> None:
            while signs:
                signs.pop().spans.forget()

        ordered = sorted(weights, key=lambda weight: not weight.is_in_program)
        unique = {id(x.value): x for x in reversed(ordered) if can_watch(x.value)}
        self._weights: list[tuple[Weight, Any]] = [
            (x._replace(value=refer_to(x.value, x.places, let_go)), digest(x.value))
            for x in reversed(unique.values())
        ]
        self._by_storage: dict[int, list[Weight]] = {}
        for weight, _ in self._weights:
            if weight.is_in_program and _is_dense(tensor := weight.value()):
                self._by_storage.setdefault(storage_address(tensor), []).append(weight)
        signs.append(_Signs([x.value for x in unique.values()]))

    def change(self) -> Weight | None:
        """The first weight that has other values than it had."""
        for signs in self._signs:
            if signs.are_as_before():
                return None
        alive = [(w, x, old) for w, old in self._weights if (x := w.value()) is not None]
        for weight, value, old in alive:
            if not _has_memory(value) or digest(value) != old:
                return weight
        for signs in self._signs:
            signs.spans.forget()  # Another thread may still have it.
        self._signs[:] = [_Signs([x for _, x, _ in alive])]
        return None

    def weight_under(self, tensor: torch.Tensor) -> str | None:
        """The name of a weight that shares memory with the tensor."""
        for weight in self._by_storage.get(storage_address(tensor), ()):
            value = weight.value()
            if value is not None and Geometry.of(value).overlaps(Geometry.of(tensor)):
                return weight.name
        return None


def _is_dense(weight: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(weight, torch.Tensor) and weight.layout is torch.strided


def _has_memory(weight: Any) -> bool:
    """A weight may have been moved to the meta device, or had its storage freed."""
    if not can_watch(weight):
        return False
    return not _is_dense(weight) or weight.untyped_storage().nbytes() >= len(_span(weight))
