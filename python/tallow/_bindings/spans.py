"""Binds include/tallow/spans.h."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterable
from typing import Any

from tallow._bindings import runtime

_WORDS = 3  # in a TallowSpan
_SPANS = ctypes.c_void_p, ctypes.c_int64  # an address and a count

# A TallowPageTracker. A child process opens its own, in which no page is clean.
_tracker = (ctypes.c_int * 2)(-1, -1)


@functools.cache
def _function(name: str, result: Any, *parameters: Any) -> Any:
    """It keeps the GIL, so that no thread frees what is being read."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, runtime.library()))


def _array_of(spans: Iterable[range]) -> tuple[Any, ctypes.c_int64]:
    words = [word for span in spans for word in (span.start, len(span), 0)]
    array = (ctypes.c_int64 * len(words)).from_buffer_copy(struct.pack(f"{len(words)}q", *words))
    return array, ctypes.c_int64(len(words) // _WORDS)


class Spans:
    """Some ranges of addresses, and the hashes of what they held when this was made."""

    def __init__(self, spans: Iterable[range]) -> None:
        self._array, self._count = _array_of(spans)
        self.are_unchanged = functools.partial(
            _function("tallow_spans_are_unchanged", ctypes.c_bool, *_SPANS),
            self._array,
            self._count,
        )
        self.hash_again()

    def are_unchanged_between(self, start: int, stop: int) -> bool:
        first = ctypes.byref(self._array, 8 * _WORDS * start)
        return self._count.value >= 0 and bool(self.are_unchanged.func(first, stop - start))

    def hash_again(self) -> None:
        _function("tallow_hash_spans", None, *_SPANS)(self._array, self._count)

    def hashes(self) -> list[int]:
        return list(self._array[_WORDS - 1 :: _WORDS])

    def forget(self) -> None:
        """Must come before any of the memory is freed. From then on the spans count as changed."""
        self._count.value = -1


@functools.cache
def can_track_pages() -> bool:
    return bool(_function("tallow_open_page_tracker", ctypes.c_bool, ctypes.c_void_p)(_tracker))


def _drop_parents_tracker() -> None:
    if can_track_pages.cache_info().currsize and can_track_pages():
        for descriptor in _tracker:
            os.close(descriptor)
    _tracker[:] = [-1, -1]
    can_track_pages.cache_clear()


os.register_at_fork(after_in_child=_drop_parents_tracker)


def track(pages: range) -> bool:
    """Whether they are now clean, and tracked."""
    function = _function("tallow_track_pages", ctypes.c_bool, ctypes.c_void_p, *_SPANS)
    return can_track_pages() and bool(function(_tracker, pages.start, len(pages)))


class Pages:
    """Some ranges of whole pages."""

    def __init__(self, spans: Iterable[range]) -> None:
        array, self._count = _array_of(spans)
        pointer, faults = ctypes.c_void_p, (ctypes.c_int64 * 1)(-1)
        function = _function("tallow_pages_are_clean", ctypes.c_bool, pointer, *_SPANS, pointer)
        self.are_clean = functools.partial(function, _tracker, array, self._count, faults)

    def forget(self) -> None:
        """From then on they count as written."""
        self._count.value = -1
