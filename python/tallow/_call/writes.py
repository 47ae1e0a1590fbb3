"""Notices every write that PyTorch makes to some CPU tensors, without reading their values.

A storage has a hook, which PyTorch calls and then removes before it hands out a pointer that can
write. Copy-on-write is built on it. So a hook that does nothing shows by its absence that the
memory may have changed, even through `.data`, which has its own version counter.

The hook cannot see a pointer that was handed out before it was set. So memory that NumPy or another
process may hold is hashed whole, and the rest is sampled.
"""

import collections
import ctypes
import functools
import itertools
import random
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from tallow import _torch
from tallow._bindings.spans import Spans
from tallow._call.memory import Geometry
from tallow._call.weights import STORAGE_FIELDS, counter_of, fields_at, header_of, samples_of
from tallow._torch import impl_address

# Offsets in a storage: of the function that frees its memory, and of its flags and its hook.
_DELETER, _SETTINGS = 24, range(56, 72)
_WORD_BYTES = ctypes.sizeof(ctypes.c_void_p)
_DO_NOTHING = ctypes.cast(ctypes.CDLL(None).pthread_self, ctypes.c_void_p).value

# How often each storage's hook has been set. One watch must not hide a write from another.
_settings: weakref.WeakKeyDictionary[UntypedStorage, ctypes.c_int64] = weakref.WeakKeyDictionary()


class _Layout(NamedTuple):
    flag: int  # the offset of the byte that says that there is a hook
    hook: int
    foreign_deleter: int | None  # that of memory which NumPy or another library owns


def _word(storage: UntypedStorage, offset: int) -> ctypes.c_void_p:
    return ctypes.c_void_p.from_address(impl_address(storage) + offset)


@functools.cache
def _layout() -> _Layout | None:
    """Learns it from what copy-on-write does to a storage."""
    with _torch.disable_dispatch_modes():
        storage = (tensor := torch.empty(1, device="cpu")).untyped_storage()
        fields = fields_at(impl_address(storage), _SETTINGS)
        before = ctypes.string_at(fields.start, len(fields))
        _torch.lazy_clone(tensor)
        after = ctypes.string_at(fields.start, len(fields))
        foreign = torch.frombuffer(bytearray(1), dtype=torch.uint8).untyped_storage()
    flags = [i for i in range(_WORD_BYTES) if (before[i], after[i]) == (0, 1)]
    if len(flags) != 1 or any(before[_WORD_BYTES:]) or not any(after[_WORD_BYTES:]):
        return None
    return _Layout(_SETTINGS[flags[0]], _SETTINGS[_WORD_BYTES], _word(foreign, _DELETER).value)


def can_see_writes() -> bool:
    """Whether this PyTorch keeps the hook where it is known to."""
    return _layout() is not None


def _set_hook(storage: UntypedStorage, layout: _Layout) -> list[range]:
    """Gives the addresses whose bytes stay the same until the storage may have been written to."""
    count = _settings.setdefault(storage, ctypes.c_int64())
    address, hook = impl_address(storage), _word(storage, layout.hook)
    if not hook.value:  # Anyone's hook will do.
        count.value += 1
        hook.value = _DO_NOTHING
        ctypes.c_bool.from_address(address + layout.flag).value = True
    own = fields_at(address, range(STORAGE_FIELDS.start, layout.hook + _WORD_BYTES))
    return [own, fields_at(ctypes.addressof(count), range(ctypes.sizeof(count)))]


def _is_exposed(storage: UntypedStorage, known_users: int, layout: _Layout) -> bool:
    """An array from `numpy()` holds a tensor of its own, and forbids resizing its storage."""
    if storage.is_shared() or _word(storage, _DELETER).value == layout.foreign_deleter:
        return True
    users = _torch.storage_use_count(impl_address(storage)) - 1  # Its Python object is one.
    return not storage.resizable() and users > known_users


class WriteWatch:
    """It keeps neither the tensors nor their memory alive, and calls `on_end` when any is freed.

    Only a caller that holds tensors with the same `impl_address`es may ask it about them.
    """

    def __init__(self, tensors: Sequence[Tensor], on_end: Callable[[], None]) -> None:
        layout = _layout()
        assert layout
        bases = (x for x in map(_torch.view_base, tensors) if x is not None)  # A view holds one.
        users = collections.Counter(x.untyped_storage() for x in {*tensors, *bases})
        groups, chance = [], random.Random(0)
        for tensor in tensors:
            storage, span = tensor.untyped_storage(), Geometry.of(tensor).span()
            # In this order, each address is read only once it is known to be in use still. An op
            # that is under way on another thread has its pointer already, but counts afterwards.
            signs = header_of(tensor), counter_of(tensor), *_set_hook(storage, layout)
            is_exposed = _is_exposed(storage, users[storage], layout)
            groups.append([*signs, *([span] if is_exposed else samples_of(span, chance))])
        self._spans = spans = Spans(itertools.chain(*groups))
        self._starts = list(itertools.accumulate(map(len, groups), initial=0))
        self.is_unchanged = spans.are_unchanged

        def end(_: object) -> None:
            spans.forget()
            on_end()

        self._alarms = [weakref.ref(x, end) for x in users]

    def changed(self) -> list[int]:
        """The positions of those that may have been written to."""
        groups = enumerate(itertools.pairwise(self._starts))
        return [i for i, group in groups if not self._spans.are_unchanged_between(*group)]
