"""Chooses each parameter's format. Only its shape and the kinds of its modules count.

A scale for each row of the weights and each token of the activations is the quickest format, since
a whole row is then one integer sum. Blocks are for what would lose too much that way.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tallow._quantize.rounding import Format
from tallow._quantize.sites import Role, Site

_BLOCKS = {4: 32, 8: 64}  # by the bits that were asked for
_NARROW = 16  # times as many inputs as outputs, as a classifier or a router has


class Recipe(NamedTuple):
    form: Format
    is_rotated: bool = False


class Recipes:
    def __init__(self, sites: Sequence[Site], bits: int, *, is_calibrated: bool) -> None:
        self._bits, self._is_calibrated = bits, is_calibrated
        tables = [x.parameter.shape for x in sites if x.has(Role.EMBEDDING)]
        vocabulary = max((rows for rows, _ in tables), default=None)
        # The last layer of a language model has a row for each token.
        linears = [x for x in sites if x.has(Role.LINEAR)]
        self._heads = {x for x in linears if x.has(Role.EMBEDDING) or x.outputs == vocabulary}

    def _bits_of(self, site: Site) -> int:
        outputs, inputs = site.outputs, site.inputs
        if self._bits == 8 or site.has(Role.CONVOLUTION) or outputs * _NARROW < inputs:
            return 8
        if site in self._heads:
            return 6 if self._is_calibrated else 5
        is_contracting = self._is_calibrated and outputs < inputs
        return 5 if site.has(Role.EMBEDDING) or is_contracting else 4

    def choose(self, site: Site, *, is_observed: bool) -> Recipe:
        """`is_observed` says that the sizes of its input channels are known."""
        bits = self._bits_of(site)
        if site.has(Role.CONVOLUTION):
            return Recipe(Format(bits, pair_stride=site.parameter[0, 0].numel()))
        if site.is_transformable and is_observed:
            return Recipe(Format(bits, pair_stride=1), is_rotated=True)
        # An encoder can do without a rotation at 8 bits, and is quicker so.
        is_delicate = self._bits < 8 or bool(self._heads)
        if site.is_transformable and self._bits == 8:
            return Recipe(Format(bits, pair_stride=1), is_rotated=is_delicate)
        has_blocks = is_delicate or site.has(Role.EMBEDDING)
        return Recipe(Format(bits, _BLOCKS[self._bits] * has_blocks))
