"""Attention and rotary embeddings: ONNX's own, and those of ONNX Runtime's optimiser and builders.

Heads are [batch, head, token, channel] here.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tallow._onnx.ops.normalization import rms_norm
from tallow._onnx.ops.shapes import pieces
from tallow._onnx.ops.table import MICROSOFT, op, refuse
from tallow._onnx.trace.sizes import NotConstant, Size, size_max
from tallow._onnx.trace.values import Value, arange, as_value, call, cat, size_in, stack, where
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten


def _heads(x: Value, count: Size | None) -> Value:
    if x.rank == 4:
        return x
    if not count:
        raise CompileError("the number of heads is missing")
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).permute(0, 2, 1, 3)


def _merged(x: Value) -> Value:
    batch, heads, tokens, channels = x.shape
    return x.permute(0, 2, 1, 3).reshape(batch, tokens, heads * channels)


def _attend(
    q: Value, k: Value, v: Value, mask: Value | None, scale: float | None, is_causal: bool = False
) -> Value:
    options = {"scale": scale or None, "enable_gqa": q.shape[1] != k.shape[1]}
    return call(aten.scaled_dot_product_attention, q, k, v, mask, 0.0, is_causal, **options)


def _causal(queries: Size, keys: Size) -> Value:
    """The last query sees all keys."""
    return arange(keys) <= (arange(queries) + (keys - queries)).unsqueeze(1)


@op("Attention", since=23)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *cache: Value | None,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    outputs: Sequence[str],
    **others: float,
) -> Value | None:
    """The plain case, which is PyTorch's op. ONNX's function body does the others."""
    heads = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    is_whole = not mask or (mask.shape[-1] == heads[1].shape[2] and not is_causal)
    is_typed = v.dtype is q.dtype and (not mask or mask.dtype in (torch.bool, q.dtype))
    is_set = any(x != (-1 if name.endswith("window_size") else 0) for name, x in others.items())
    if any(cache) or any(outputs[1:]) or is_set or scale == 0 or not (is_whole and is_typed):
        return None
    y = _attend(*heads, mask, scale, bool(is_causal))
    return y if q.rank == 4 else _merged(y)


def _padding_bias(mask: Value, q: Value, keys: Size, filler: float) -> Value:
    """From the keys' lengths, their ends and starts, or a flag for each key or for each pair."""
    batch = q.shape[0]
    if mask.rank == 1:
        is_seen = arange(keys) < mask.narrow(0, 0, batch).to(torch.int64).unsqueeze(1)
        if mask.shape[0] == 2 * batch:
            is_seen &= arange(keys) >= mask.narrow(0, batch, batch).to(torch.int64).unsqueeze(1)
        elif mask.shape[0] != batch:
            raise NotConstant("the length of the mask must be that of the batch, or twice that")
    elif mask.rank <= 3:
        is_seen = mask > 0
    else:
        raise CompileError("a mask of 4 dimensions is not supported")
    is_seen = is_seen.unsqueeze(1) if is_seen.rank == 2 else is_seen
    return ((~is_seen).to(q.dtype) * filler).unsqueeze(1)


def _biased_attention(
    heads: Sequence[Value],
    pasts: Sequence[Value | None],
    mask: Value | None,
    bias: Value | None,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    scale: float | None = None,
) -> list[Value]:
    q = heads[0]
    k, v = (cat([old, new], 2) if old else new for old, new in zip(pasts, heads[1:], strict=True))
    if mask:
        padding = _padding_bias(
            mask, q, k.shape[2], max(mask_filter_value, torch.finfo(q.dtype).min)
        )
        bias = bias + padding if bias else padding
    is_causal = bool(unidirectional) and not bias and q.shape[2] == k.shape[2]
    if unidirectional and not is_causal:
        is_seen = _causal(q.shape[2], k.shape[2])
        bias = where(is_seen, bias, -math.inf) if bias else is_seen
    return [_merged(_attend(q, k, v, bias, scale, is_causal)), k, v]


@op("Attention", domain=MICROSOFT)
def projecting_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    outputs: Sequence[str],
    **attributes: Any,
) -> list[Value]:
    projected = x @ weights + bias if bias else x @ weights
    return attend_projected(projected, mask, past, attention_bias, outputs=outputs, **attributes)


def attend_projected(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[Size] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    outputs: Sequence[str],
    **options: Any,
) -> list[Value]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    widths = qkv_hidden_sizes or [projected.shape[2] // 3] * 3
    heads = [_heads(part, num_heads) for part in pieces(projected, 2, widths)]
    pasts = [past.select(0, i) if past else None for i in range(2)]
    y, k, v = _biased_attention(heads, pasts, mask, attention_bias, **options)
    return [y, stack([k, v], 0)] if any(outputs[1:]) else [y]


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Value]:
    """Keys and values may be heads already, and may be packed into one tensor with the queries."""
    packed = [x for x in (q, k) if x and x.rank == 5]
    unpacked = [x.select(3, i).permute(0, 2, 1, 3) for x in packed for i in range(x.shape[3])]
    given = [x for x in (q, k, v) if x and x.rank != 5]
    heads = [_heads(x, num_heads) for x in given] + unpacked
    if bias:
        parts = pieces(bias, 0, [num_heads * x.shape[3] for x in heads])
        for i in range(1 if k and k.rank == 4 else 3):
            heads[i] += parts[i].reshape(num_heads, 1, heads[i].shape[3])
    return _biased_attention(heads, (past_key, past_value), mask, attention_bias, **options)


def _rotated(x: Value, cos: Value, sin: Value, positions: Value, interleaved: int) -> Value:
    """`positions` has one for each token of each sequence, or of all."""
    half = cos.shape[-1]
    cos, sin = (table.take(0, positions).unsqueeze(1) for table in (cos, sin))
    turned, kept = pieces(x, 3, [2 * half, x.shape[3] - 2 * half])
    dim = 4 if interleaved else 3
    pairs = turned.reshape(*x.shape[:3], *((half, 2) if interleaved else (2, half)))
    a, b = pairs.select(dim, 0), pairs.select(dim, 1)
    return cat([stack([a * cos - b * sin, b * cos + a * sin], dim).reshape(*turned.shape), kept], 3)


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """One position alone is that of the first token."""
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    if rotary_embedding_dim:
        cos, sin = (table.narrow(1, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    heads = _heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    if positions.rank < 2:
        positions = arange(heads.shape[2]).unsqueeze(0) + positions.reshape()
    y = _rotated(heads, cos, sin, positions, interleaved)
    return y if x.rank == 4 else _merged(y)


def _appended(past: Value | None, new: Value, places: Value, length: Size) -> Value:
    """Each sequence's new tokens follow its own old ones."""
    if not past:
        return new
    slots = arange(length).along(2, 4) - places.narrow(1, 0, 1).along(0, 4)
    shape = *new.shape[:2], length, new.shape[3]
    fresh = call(aten.gather, new, 2, slots.clamp(0, new.shape[2] - 1).expand(*shape))
    old = past.pad([(0, length - past.shape[2]), (0, 0)])
    return where(slots < 0, old, where(slots < new.shape[2], fresh, 0))


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_keys: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None = None,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    softcap: float = 0.0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    causal: int = 1,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> list[Value]:
    """`last_keys` has the position of each sequence's last token. Padding follows it."""
    refuse(causal=not causal, sliding_window_cache=sliding_window_cache)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    if not k or not v:
        width = q.shape[2] // (num_heads + 2 * kv_num_heads)
        q, k, v = pieces(q, 2, [count * width for count in (num_heads, *[kv_num_heads] * 2)])
    q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    norms = (q, q_norm_weight, q_norm_epsilon), (k, k_norm_weight, k_norm_epsilon)
    q, k = (rms_norm(x, w, epsilon=own or qk_norm_epsilon) if w else x for x, w, own in norms)
    batch, _, tokens, channels = q.shape
    ends = last_keys.to(torch.int64).reshape(batch, 1) + 1
    places = (ends - tokens).maximum(0) + arange(tokens)
    if do_rotary and cos and sin:
        q, k = (_rotated(x, cos, sin, positions or places, rotary_interleaved) for x in (q, k))
    length = size_max(size_in(total_length), past_key.shape[2]) if past_key else tokens
    k, v = _appended(past_key, k, places, length), _appended(past_value, v, places, length)
    keys, queries = arange(k.shape[2]), places.reshape(batch, 1, tokens, 1)
    is_seen = keys <= queries
    if local_window_size >= 0:
        is_seen &= keys > queries - local_window_size
    bias = attention_bias and attention_bias.pad([(0, k.shape[2] - attention_bias.shape[3])])
    if not (softcap or head_sink or smooth_softmax > 0):
        mask = where(is_seen, bias, -math.inf) if bias else is_seen
        return [_merged(_attend(q, k, v, mask, scale)), k, v]

    groups = arange(num_heads) // (num_heads // kv_num_heads)
    scores = (q @ k.take(1, groups).movedim(2, 3)).widened() * (scale or int(channels) ** -0.5)
    scores = call(aten.tanh, scores / softcap) * softcap if softcap else scores
    scores = where(is_seen, scores + bias.widened() if bias else scores, -math.inf)
    total = scores.reduce(aten.logsumexp, [3])
    if head_sink or smooth_softmax > 0:  # One more logit, whose value is zeros.
        sink = head_sink.widened().along(1, 4) if head_sink else as_value(0, scores.dtype)
        total = call(aten.logaddexp, total, sink)
    return [_merged(call(aten.exp, scores - total).to(v.dtype) @ v.take(1, groups)), k, v]
