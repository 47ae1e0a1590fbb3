"""Notices every write to some CPU tensors, whoever makes it and through whichever pointer.

Any storage may have an alias that PyTorch does not know of, such as an array, a DLPack capsule or
an address. So each byte is covered by itself: the kernel tracks the writes to whole pages, and what
it cannot track is hashed.
"""

import bisect
import itertools
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from tallow._bindings.spans import Pages, Spans, track
from tallow._call.memory import Geometry
from tallow._call.weights import STORAGE_FIELDS, fields_at, header_of, impl_pointer_of
from tallow._torch import impl_address

_FEWEST_PAGES = 2  # Fewer are hashed sooner than the kernel is asked about them.

_watches: weakref.WeakSet["WriteWatch"] = weakref.WeakSet()
_lock = threading.Lock()


class _Mapping(NamedTuple):
    stop: int
    start: int
    is_shared: bool  # so that it can be written to from other addresses
    file: str | None


def _mappings() -> list[_Mapping]:
    """This process's, in order."""
    found = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _offset, _device, inode, *name = line.split(maxsplit=5)
        start, stop = (int(x, 16) for x in addresses.split(b"-"))
        file = os.fsdecode(name[0]) if int(inode) and name else None
        found.append(_Mapping(stop, start, permissions.endswith(b"s"), file))
    return found


def _mappings_under(span: range, mappings: Sequence[_Mapping]) -> Sequence[_Mapping]:
    first, last = (bisect.bisect_left(mappings, (x,)) for x in (span.start + 1, span.stop))
    return mappings[first : last + 1]


def _whole_pages(span: range) -> range:
    start, stop = span.start + -span.start % mmap.PAGESIZE, span.stop - span.stop % mmap.PAGESIZE
    return range(start, stop) if stop - start >= _FEWEST_PAGES * mmap.PAGESIZE else range(0)


def _modified(file: str) -> int | None:
    """A private mapping shows the writes to its file."""
    try:
        return os.stat(file).st_mtime_ns
    except OSError:
        return None


class WriteWatch:
    """It keeps neither the tensors nor their memory alive, and calls `on_end` when any is freed.

    Only a caller that holds tensors with the same `id`s may ask it about them.
    """

    def __init__(self, tensors: Sequence[Tensor], on_end: Callable[[], None]) -> None:
        mappings, groups = _mappings(), []
        self._files: dict[str, int | None] = {}
        self._tracked: list[range] = []  # for each tensor
        with _lock:
            for tensor in tensors:
                span = Geometry.of(tensor).span()
                # A GPU writes to pinned memory without a page fault.
                pages = range(0) if tensor.is_pinned() else self._track(span, mappings)
                self._tracked.append(pages)
                ends = range(span.start, pages.start), range(pages.stop, span.stop)
                # In this order, each address is read only once it is known to be in use still.
                storage = fields_at(impl_address(tensor.untyped_storage()), STORAGE_FIELDS)
                signs = impl_pointer_of(tensor), header_of(tensor), storage
                groups.append([*signs, *(ends if pages else [span])])
            self._pages = Pages(filter(None, self._tracked))
            _watches.add(self)
        self._spans = spans = Spans(itertools.chain(*groups))
        self._starts = list(itertools.accumulate(map(len, groups), initial=0))

        def end(_: object) -> None:
            spans.forget()
            on_end()

        self._alarms = [weakref.ref(x, end) for x in {x.untyped_storage() for x in tensors}]

    def _track(self, span: range, mappings: Sequence[_Mapping]) -> range:
        """Gives the part that the kernel now tracks."""
        pages, under = _whole_pages(span), _mappings_under(span, mappings)
        if not pages or any(x.is_shared for x in under):
            return range(0)
        self._files |= {x.file: _modified(x.file) for x in under if x.file}
        if Pages([pages]).are_clean():
            return pages
        for other in _watches:  # Cleaning the pages must not hide a write from them.
            if any(x.start < pages.stop and pages.start < x.stop for x in other._tracked):
                other._pages.forget()
        return pages if track(pages) else range(0)

    def is_unchanged(self) -> bool:
        return (
            self._spans.are_unchanged()
            and self._pages.are_clean()
            and all(_modified(file) == time for file, time in self._files.items())
        )

    def changed(self) -> list[int]:
        """The positions of those that are known to have been written to."""
        groups = zip(itertools.pairwise(self._starts), self._tracked, strict=True)
        return [
            i
            for i, (group, pages) in enumerate(groups)
            if not (self._spans.are_unchanged_between(*group) and Pages([pages]).are_clean())
        ]
