"""Declares a generator's ops to PyTorch, which only ever works out their results' types.

`cache_update` stands for one update of a Transformers cache while the model is traced. Three others
replace it afterwards, and lib/Conversion/TorchToLinalg/NN/KvCache.c defines them.
"""

import torch

from tallow._torch import declare_op

PANEL = 16
KEY_BLOCK = 64  # a cache's capacity is a multiple of this
KEYS, VALUES = 2, 3  # as a `tiled_dim`


cache_update = declare_op(
    "cache_update",
    "Tensor added, Tensor slots, Tensor lengths, SymInt length, int tiled_dim, bool is_cross",
    lambda added, _slots, _lengths, length, *_: added.new_empty(
        *added.shape[:2], length, added.shape[3]
    ),
)
cache_write = declare_op(
    "cache_write",
    "Tensor cache, Tensor added, Tensor slots, Tensor lengths, int tiled_dim",
    lambda cache, *_: torch.empty_like(cache),
)
cache_read = declare_op(
    "cache_read",
    "Tensor cache, Tensor slots, SymInt length, SymInt width, int tiled_dim",
    lambda cache, slots, length, width, _: cache.new_empty(
        slots.shape[0], cache.shape[1], length, width
    ),
)
cached_attention = declare_op(
    "cached_attention",
    "Tensor query, Tensor keys, Tensor values, Tensor slots, Tensor lengths, Tensor[] masks, "
    "SymInt length, SymInt width, bool pads_left, float scale, float? softcap",
    lambda query, *others: query.new_empty(*query.shape[:3], others[6]),
)
# lib/Conversion/TorchToLinalg/LinearAlgebra/GroupedMatmul.c defines this.
routed_mm = declare_op(
    "routed_mm",
    "Tensor self, Tensor mat2, Tensor offs",
    lambda x, matrices, _: x.new_empty(x.shape[0], matrices.shape[2]),
)


def cache_shape(slots: int, heads: int, length: int, width: int, tiled_dim: int) -> list[int]:
    capacity = -(-length // KEY_BLOCK) * KEY_BLOCK
    if tiled_dim == KEYS:
        return [slots, heads, capacity // PANEL, width, PANEL]
    return [slots, heads, -(-width // PANEL), capacity, PANEL]
