"""Fake-tensor rules for the ops to which PyTorch's own give other shapes or dtypes than eager."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tallow import _torch
from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import aten, named_arguments
from tallow.importer.decompositions.backward import BAG_MAX, BAG_SUM, CORRECTED
from tallow.importer.decompositions.cuda import CUDA_ONLY
from tallow.importer.tracing import quantized
from tallow.importer.tracing.recurrent import LAYERS, recurrent_rule
from tallow.importer.tracing.shape_env import clamping_slice_rule, run_as_one_op

_DECOMPOSED = CORRECTED | CUDA_ONLY


def _decomposed_rule(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    with mode:
        return _DECOMPOSED[op](*args, **kwargs)


def _embedding_bag_rule(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    given = named_arguments(op, args, kwargs)
    weight, indices, offsets = given["weight"], given["indices"], given["offsets"]
    if weight.is_cuda:
        return NotImplemented
    scales, is_sum = given["per_sample_weights"], given["mode"] == BAG_SUM
    is_plain = is_sum and weight.dtype != torch.float64 and given["padding_idx"] < 0
    is_plain = is_plain and weight.stride(1) == 1 and (scales is None or scales.stride(0) == 1)
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    with mode:
        output = _torch.meta_embedding_bag(*given.values())[0]
        sizes = offsets.shape if is_sum and op != aten._embedding_bag.default else output.shape[:1]
        sources = output.shape if given["mode"] == BAG_MAX else sizes
        shapes = 0 if is_plain else indices.shape, sizes, sources
        return output, *(offsets.new_empty(shape, dtype=dtype) for shape in shapes)


def _attention_rule(mode: Any, _op: OpOverload, *args: Any, **_: Any) -> Any:
    """CUDA's ops become the CPU's, whose rule takes a value to be as wide as a query."""
    query, _key, value = args[:3]
    if statically_known_true(query.shape[-1] == value.shape[-1]):
        return NotImplemented
    with mode:
        logsumexp = query.new_empty(query.shape[:-1], dtype=torch.float32)
        return query.new_empty(*query.shape[:-1], value.shape[-1]), logsumexp


def _masked_select_rule(mode: Any, op: OpOverload, x: torch.Tensor, mask: torch.Tensor) -> Any:
    """PyTorch's rule bounds the result by the size of `x` before it is broadcast."""
    with mode:
        return _torch.masked_select_fake_rule(mode, op, *torch.broadcast_tensors(x, mask))


def _token_scales_rule(mode: Any, _op: OpOverload, x: torch.Tensor, _codes: torch.dtype) -> Any:
    """PyTorch's rule gives float64 scales and int64 zero points."""
    dtype = torch.float32 if x.dtype is torch.float16 else x.dtype
    with mode:
        return tuple(x.new_empty(*x.shape[:-1], 1, dtype=dtype) for _ in range(2))


def _unsafe_view_rule(mode: Any, _op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """It ends each batched matmul. PyTorch's rule is that of `view`, but is never cached."""
    return mode.dispatch(aten.view.default, (), args, kwargs)


# A rule gives NotImplemented to leave a call to PyTorch.
_RULES: dict[OpOverload, Callable[..., Any]] = {
    **dict.fromkeys(_DECOMPOSED, _decomposed_rule),
    **dict.fromkeys(LAYERS, recurrent_rule),
    **quantized.RULES,
    aten._embedding_bag.default: _embedding_bag_rule,
    aten._embedding_bag_forward_only.default: _embedding_bag_rule,
    # These two end in the ops above, so a cached result could be from the other rules.
    aten.embedding_bag.default: _torch.dispatch_uncached,
    aten.embedding_bag.padding_idx: _torch.dispatch_uncached,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention_rule,
    aten._unsafe_view.default: _unsafe_view_rule,
    aten.masked_select.default: _masked_select_rule,
    torch.ops.quantized_decomposed.choose_qparams_per_token.default: _token_scales_rule,
    aten.slice.Tensor: clamping_slice_rule,
}


def dispatch_fake(
    dispatch: Any, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Applies the rules ahead of the cache of results, which all fake modes and threads share."""
    # A tensor subclass must first turn the op into ops on plain tensors.
    if op in _RULES and all(kind is _torch.FakeTensor for kind in types):
        result = run_as_one_op(_RULES[op], mode, op, *args, **kwargs or {})
        if result is not NotImplemented:
            return result
    return dispatch(mode, op, types, args, kwargs)
