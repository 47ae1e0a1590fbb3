"""Where a tensor's bytes lie, and whether two tensors share any."""

import math
from typing import NamedTuple

import torch

from tallow._bindings import abi


def storage_address(tensor: torch.Tensor) -> int:
    """Asking the storage would count as a write to it."""
    if not tensor.numel():
        return 0
    return abi.address_of(tensor) - int(tensor.storage_offset()) * tensor.element_size()


class Geometry(NamedTuple):
    """All in bytes."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Geometry":
        width = tensor.element_size()
        strides = tuple(step * width for step in tensor.stride())
        return cls(abi.address_of(tensor), tuple(tensor.shape), strides, width)

    def span(self) -> range:
        """The addresses from the lowest byte to the highest."""
        if 0 in self.shape:
            return range(self.start, self.start)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0)
        return range(self.start + below, self.start + above + self.width)

    def overlaps(self, other: "Geometry") -> bool:
        first, second = self.span(), other.span()
        if max(first.start, second.start) >= min(first.stop, second.stop):
            return False
        # The two may still interleave, as the halves of each row of a matrix do.
        start = min(first.start, second.start)
        marks = torch.zeros(max(first.stop, second.stop) - start, dtype=torch.bool, device="cpu")

        def bytes_of(x: Geometry) -> torch.Tensor:
            return marks.as_strided((*x.shape, x.width), (*x.strides, 1), x.start - start)

        bytes_of(self).fill_(True)
        return bool(bytes_of(other).any())

    def overlaps_itself(self) -> bool:
        extent, is_nested = self.width, True
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            is_nested &= size == 1 or step >= extent
            extent += (size - 1) * step
        if is_nested or 0 in self.shape:
            return False
        reached = torch.zeros(extent, dtype=torch.bool, device="cpu")
        reached.as_strided(self.shape, self.strides).fill_(True)
        return bool(reached.sum() < math.prod(self.shape))
