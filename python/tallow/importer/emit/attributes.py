"""Spells what an op's meaning depends on besides its operands."""

import functools

import torch
from torch.fx import Node

from tallow._torch import disable_dispatch_modes
from tallow.importer.analysis.nodes import ALLOWS_TF32, aten

_PACK = aten._convert_weight_to_int4pack_for_cpu.default
_ROWS = 256  # a multiple of every panel's


def attributes_of(node: Node) -> str:
    if node.meta.get(ALLOWS_TF32):
        return " {tallow.tf32}"
    has_layout = node.target in (_PACK, aten._weight_int4pack_mm_for_cpu.default)
    return " {{int4_layout = array<i64: {}, {}>}}".format(*_int4_layout()) if has_layout else ""


@functools.cache
def _int4_layout() -> tuple[int, int]:
    """How PyTorch packs int4 on this CPU: a panel's rows, and how far apart a byte's two are."""
    with disable_dispatch_modes():
        codes = torch.zeros(_ROWS, 2, dtype=torch.int32, device="cpu")
        codes[0, 1] = codes[1, 0] = 1
        # The first is row 1's code, and the second starts a panel's next column.
        second_row, next_column = _PACK(codes, 1).flatten().nonzero().flatten().tolist()
    return 2 * next_column, next_column if second_row else 1
