"""Decomposes the fused ops that `torch.nn`'s transformer layers call in inference."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import aten, named_arguments

_PADDING_MASK = 1  # the `mask_type` of one with a row for each sequence


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    query, key, value = (
        functional.linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    output = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return output, output.new_empty(0)
    return output, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(*args: Any, **kwargs: Any) -> Tensor:
    given = named_arguments(aten._transformer_encoder_layer_fwd.default, args, kwargs)

    def normalise(x: Tensor, i: int) -> Tensor:
        parameters = given[f"norm_weight_{i}"], given[f"norm_bias_{i}"]
        return functional.layer_norm(x, x.shape[-1:], *parameters, given["eps"])

    def attend(x: Tensor) -> Tensor:
        names = "embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias mask".split()
        options = {"need_weights": False, "mask_type": given["mask_type"]}
        return _attention(x, x, x, *(given[name] for name in names), **options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, given["ffn_weight_1"], given["ffn_bias_1"])
        x = functional.gelu(x) if given["use_gelu"] else x.relu()
        return functional.linear(x, given["ffn_weight_2"], given["ffn_bias_2"])

    x: Tensor = given["src"]
    for i, block in enumerate((attend, feed_forward), 1):
        x = x + block(normalise(x, i)) if given["norm_first"] else normalise(x + block(x), i)
    return x


LAYERS: dict[OpOverload, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
