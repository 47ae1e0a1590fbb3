"""Notices every write to some CPU tensors, whoever makes it and through whichever pointer.

Any storage may have an alias that PyTorch does not know of, such as an array, a DLPack capsule or
an address. So each byte is covered by itself: the kernel tracks the writes to whole pages, and what
it cannot track is hashed.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence

from torch import Tensor

from tallow._bindings.spans import Pages, Spans
from tallow._call.memory import Geometry
from tallow._call.pages import PageWatch, is_trackable, outside
from tallow._call.weights import STORAGE_FIELDS, fields_at, header_of, impl_pointer_of
from tallow._torch import impl_address


class WriteWatch:
    """It keeps neither the tensors nor their memory alive, and calls `on_end` when any is freed.

    Only a caller that holds tensors with the same `id`s may ask it about them.
    """

    def __init__(self, tensors: Sequence[Tensor], on_end: Callable[[], None]) -> None:
        memory = [Geometry.of(tensor).span() for tensor in tensors]
        self._pages = PageWatch(
            span if is_trackable(x) else range(0) for x, span in zip(tensors, memory, strict=True)
        )
        groups = []
        for tensor, span, pages in zip(tensors, memory, self._pages.tracked, strict=True):
            # In this order, each address is read only once it is known to be in use still.
            storage = fields_at(impl_address(tensor.untyped_storage()), STORAGE_FIELDS)
            signs = impl_pointer_of(tensor), header_of(tensor), storage
            groups.append([*signs, *outside(pages, span)])
        self._spans = spans = Spans(itertools.chain(*groups))
        self._starts = list(itertools.accumulate(map(len, groups), initial=0))

        def end(_: object) -> None:
            spans.forget()
            on_end()

        self._alarms = [weakref.ref(x, end) for x in {x.untyped_storage() for x in tensors}]

    def is_unchanged(self) -> bool:
        return self._spans.are_unchanged() and self._pages.is_clean()

    def changed(self) -> list[int]:
        """The positions of those that are known to have been written to."""
        groups = zip(itertools.pairwise(self._starts), self._pages.tracked, strict=True)
        return [
            i
            for i, (group, pages) in enumerate(groups)
            if not (self._spans.are_unchanged_between(*group) and Pages([pages]).are_clean())
        ]
