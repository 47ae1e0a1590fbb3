"""Has the kernel track the writes to the whole pages under some spans of memory."""

import bisect
import heapq
import mmap
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from tallow._bindings.spans import Pages, can_track_pages, track

_FEWEST_PAGES = 2  # Fewer are hashed sooner than the kernel is asked about them.
TRACKABLE_BYTES = (_FEWEST_PAGES + 1) * mmap.PAGESIZE  # have so many, wherever they start
_MOST_MAPPINGS = 1 << 15  # Tracking a span may add two, and by default Linux allows twice as many.

_watches: weakref.WeakSet["PageWatch"] = weakref.WeakSet()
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


def is_trackable(weight: object) -> bool:
    """A GPU writes to pinned memory without a page fault."""
    return not (isinstance(weight, Tensor) and (weight.is_cuda or weight.is_pinned()))


def outside(pages: range, span: range) -> list[range]:
    """The parts of a span that its tracked pages leave."""
    return [range(span.start, pages.start), range(pages.stop, span.stop)] if pages else [span]


class PageWatch:
    """`tracked` has the part of each span that the kernel tracks, which may be empty."""

    def __init__(self, spans: Iterable[range]) -> None:
        self._files: dict[str, int | None] = {}
        wanted = list(map(_whole_pages, spans))
        mappings = _mappings() if any(wanted) and can_track_pages() else []
        room = (_MOST_MAPPINGS - len(mappings)) // 2 if mappings else 0
        with _lock:
            self.tracked = [range(0)] * len(wanted)
            for i in heapq.nlargest(room, range(len(wanted)), key=lambda i: len(wanted[i])):
                if wanted[i] and self._track(wanted[i], mappings):
                    self.tracked[i] = wanted[i]
            self._pages = Pages(filter(None, self.tracked))
            _watches.add(self)

    def _track(self, pages: range, mappings: Sequence[_Mapping]) -> bool:
        under = _mappings_under(pages, mappings)
        if any(x.is_shared for x in under):
            return False
        self._files |= {x.file: _modified(x.file) for x in under if x.file}
        if Pages([pages]).are_clean():
            return True
        for other in _watches:  # Cleaning the pages must not hide a write from them.
            if any(x.start < pages.stop and pages.start < x.stop for x in other.tracked):
                other._pages.forget()
        return track(pages)

    def is_clean(self) -> bool:
        return self._pages.are_clean() and (
            not self._files or all(_modified(file) == time for file, time in self._files.items())
        )
