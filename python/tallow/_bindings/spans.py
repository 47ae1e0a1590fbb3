"""Binds include/tallow/spans.h."""

import ctypes
import functools
import struct
from collections.abc import Iterable
from typing import Any

from tallow._bindings import runtime

_WORDS = 3  # in a TallowSpan


@functools.cache
def _function(name: str, result: Any = None) -> Any:
    """It keeps the GIL, so that no thread frees what is being read."""
    prototype = ctypes.PYFUNCTYPE(result, ctypes.c_void_p, ctypes.c_int64)
    return prototype((name, runtime.library()))


class Spans:
    """Some ranges of addresses, and the hashes of what they held when this was made."""

    def __init__(self, spans: Iterable[range]) -> None:
        words = [word for span in spans for word in (span.start, len(span), 0)]
        self._array = (ctypes.c_int64 * len(words)).from_buffer_copy(
            struct.pack(f"{len(words)}q", *words)
        )
        self._count = ctypes.c_int64(len(words) // _WORDS)
        self.are_unchanged = functools.partial(
            _function("tallow_spans_are_unchanged", ctypes.c_bool), self._array, self._count
        )
        self.hash_again()

    def are_unchanged_between(self, start: int, stop: int) -> bool:
        first = ctypes.byref(self._array, 8 * _WORDS * start)
        return self._count.value >= 0 and bool(self.are_unchanged.func(first, stop - start))

    def hash_again(self) -> None:
        _function("tallow_hash_spans")(self._array, self._count)

    def hashes(self) -> list[int]:
        return self._array[_WORDS - 1 :: _WORDS]

    def forget(self) -> None:
        """Must come before any of the memory is freed. From then on the spans count as changed."""
        self._count.value = -1
