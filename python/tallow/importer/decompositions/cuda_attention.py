"""Decomposes CUDA's fused attention ops, flash, efficient and cuDNN's, and their backward ops.

They compute the same thing, and differ in how they take their operands and lay out what they keep
for the backward pass. Each becomes the op that the CPU has for it, which the compiler lowers. Only
dropout and the gradient of a bias, which that op lacks, are spelled out.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import aten, named_arguments

Arguments = Mapping[str, Any]

_TOP_LEFT, _BOTTOM_RIGHT = 1, 2  # the corners of a causal mask, as `custom_mask_type` numbers them
_EFFICIENT_ROWS = 32  # Efficient attention pads its logsumexp to a multiple of these.
# Sequences of several lengths in one tensor, and the other options that are refused.
_UNSUPPORTED = (
    "alibi_slopes block_table cu_seqlens_q return_debug_mask seqlen_k seqused_k window_size"
).split()

# SplitMix64's constants, as signed numbers: its step, and each round's shift and factor.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)
_DRAWN_BITS = 24


@dataclasses.dataclass(frozen=True)
class _Attention:
    """The operands have their heads before their rows."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    is_causal: bool  # from the top left
    scale: float | None
    dropout: float

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The output, the logsumexp of each row of scores, and the seed of the dropout."""
        if not self.dropout:
            output, logsumexp = self._fused(aten._scaled_dot_product_flash_attention_for_cpu)
            return output, logsumexp, self.query.new_zeros((), dtype=torch.int64)
        seed = torch.randint(2**62, (), device=self.query.device)
        scores = self._scores()
        logsumexp = scores.logsumexp(-1, keepdim=True)
        logsumexp = logsumexp.masked_fill(logsumexp == -math.inf, 0)
        output = self._drop((scores - logsumexp).exp(), seed) @ self._by_query_head(self.value)
        return output.to(self.query.dtype), logsumexp.squeeze(-1), seed

    def backward(
        self, gradient: Tensor, output: Tensor, logsumexp: Tensor, seed: Tensor, of_bias: bool
    ) -> tuple[Tensor | None, ...]:
        """The gradients of the query, the key, the value and the bias."""
        if not (self.dropout or of_bias):
            op = aten._scaled_dot_product_flash_attention_for_cpu_backward
            return *self._fused(functools.partial(op, gradient), output, logsumexp), None
        gradient, weights = gradient.float(), (self._scores() - logsumexp[..., None]).exp()
        of_weights = self._drop(gradient @ self._by_query_head(self.value).mT, seed)
        of_scores = weights * (of_weights - (gradient * output.float()).sum(-1, keepdim=True))
        of_products = of_scores * self._factor()
        return (
            (of_products @ self._by_query_head(self.key)).to(self.query.dtype),
            _by_own_head(of_products.mT @ self.query.float(), self.key),
            _by_own_head(self._drop(weights, seed).mT @ gradient, self.value),
            of_scores.sum_to_size(self.bias.shape).to(self.bias.dtype)
            if of_bias and self.bias is not None
            else None,
        )

    def _fused(self, op: Callable[..., Any], *saved: Tensor) -> Any:
        operands = self.query, self.key, self.value, *saved
        return op(*operands, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale)

    def _factor(self) -> Any:
        return self.query.shape[3] ** -0.5 if self.scale is None else self.scale

    def _by_query_head(self, x: Tensor) -> Tensor:
        group = self.query.shape[1] // x.shape[1]
        return x.float().unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2)

    def _scores(self) -> Tensor:
        scores: Tensor = self.query.float() @ self._by_query_head(self.key).mT * self._factor()
        scores = scores if self.bias is None else scores + self.bias
        if not self.is_causal:
            return scores
        return scores.masked_fill(_distances(self.query, self.key) > 0, -math.inf)

    def _drop(self, x: Tensor, seed: Tensor) -> Any:
        """Both passes hash the seed with each position, so no mask is kept between them."""
        if not self.dropout:
            return x
        bits = torch.arange(x.numel(), device=x.device).view(x.shape) * _STEP + seed
        for shift, factor in _ROUNDS:
            bits = (bits ^ _top_bits(bits, 64 - shift)) * factor
        is_kept = _top_bits(bits, _DRAWN_BITS) >= round(self.dropout * 2**_DRAWN_BITS)
        return x * is_kept * (1 / (1 - self.dropout) if self.dropout < 1 else 0)


def _top_bits(x: Tensor, count: int) -> Any:
    return (x >> (64 - count)) & (2**count - 1)


def _by_own_head(gradient: Tensor, operand: Tensor) -> Any:
    group = gradient.shape[1] // operand.shape[1]
    return gradient.unflatten(1, (operand.shape[1], group)).sum(2).to(operand.dtype)


def _distances(query: Tensor, key: Tensor) -> Tensor:
    """How far each key is after each query."""
    queries, keys = (torch.arange(x.shape[2], device=x.device) for x in (query, key))
    return keys - queries[:, None]


def _heads_first(op: OpOverload, x: Tensor) -> Tensor:
    """The ops that `scaled_dot_product_attention` does not call have their rows first."""
    return x.transpose(1, 2) if op in _ROWS_FIRST else x


def _read(op: OpOverload, given: Arguments) -> _Attention:
    is_packed = given["query"].dim() != 4 or (op in _ROWS_FIRST and "cum_seq_q" in _present(given))
    if is_packed or _present(given) & set(_UNSUPPORTED):
        raise NotImplementedError
    query, key, value = (_heads_first(op, given[name]) for name in ("query", "key", "value"))
    bias = given.get("attn_bias", given.get("bias"))
    corner = given.get("custom_mask_type", 0)
    if given.get("is_causal"):
        corner = _BOTTOM_RIGHT if op in _FLASH else _TOP_LEFT
    extra_keys = key.shape[2] - query.shape[2]
    if corner == _BOTTOM_RIGHT and statically_known_true(extra_keys == 0):
        corner = _TOP_LEFT
    before = given.get("window_size_left")
    after = 0 if corner == _BOTTOM_RIGHT else given.get("window_size_right")
    for sign, reach in ((-1, before), (1, after)):
        if reach is not None and reach >= 0:
            is_hidden = sign * (_distances(query, key) - extra_keys) > reach
            bias = torch.where(is_hidden, -math.inf, query.new_zeros(()) if bias is None else bias)
    return _Attention(
        query, key, value, bias, corner == _TOP_LEFT, given["scale"], given["dropout_p"]
    )


def _present(given: Arguments) -> set[str]:
    return {name for name, x in given.items() if x is not None and x is not False}


def _forward(op: OpOverload, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    given = named_arguments(op, args, kwargs)
    attention = _read(op, given)
    output, logsumexp, seed = attention.forward()
    output, lengths = _heads_first(op, output), (attention.query.shape[2], attention.key.shape[2])
    offset = torch.zeros_like(seed)
    if op in _FLASH:
        state = torch.stack([seed, offset]).view(torch.uint64), offset.view(torch.uint64)
        sequences = () if op in _ROWS_FIRST else (None, None, *lengths)
        return output, logsumexp, *sequences, *state, output.new_empty(0)
    if op is aten._scaled_dot_product_cudnn_attention.default:
        return output, logsumexp[..., None], None, None, *lengths, seed, offset, None
    if given["compute_log_sumexp"]:
        blocks = (lengths[0] + _EFFICIENT_ROWS - 1) // _EFFICIENT_ROWS
        padding = 0, blocks * _EFFICIENT_ROWS - lengths[0]
        logsumexp = functional.pad(logsumexp, padding, value=math.inf)
    else:
        logsumexp = logsumexp.new_empty(*logsumexp.shape[:2], 0)
    return output, logsumexp, seed, offset, *(lengths if op in _ROWS_FIRST else ())


def _backward(op: OpOverload, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    given = named_arguments(op, args, kwargs)
    attention = _read(op, given)
    gradient, output = _heads_first(op, args[0]), _heads_first(op, given["out"])
    rows = attention.query.shape[2]
    logsumexp = given["logsumexp"].flatten(2).narrow(2, 0, rows)
    seed = (
        given["philox_seed" if "philox_seed" in given else "rng_state"]
        .view(torch.int64)
        .flatten()[0]
    )
    of_bias = given.get("bias_requires_grad") or given.get("grad_input_mask", [False])[-1]
    *gradients, bias = attention.backward(gradient, output, logsumexp, seed, of_bias)
    results = tuple(_heads_first(op, x) for x in gradients if x is not None)
    if op is aten._efficient_attention_backward.default and bias is None:
        unused = given["bias"]  # The tracer makes a tensor of what the kernel leaves undefined.
        return *results, logsumexp.new_zeros(()) if unused is None else torch.zeros_like(unused)
    return (*results, bias) if op in _EFFICIENT else results


_FLASH = (
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_backward.default,
    aten._flash_attention_forward.default,
    aten._flash_attention_backward.default,
)
_EFFICIENT = (
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_efficient_attention_backward.default,
    aten._efficient_attention_forward.default,
    aten._efficient_attention_backward.default,
)
_CUDNN = (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_cudnn_attention_backward.default,
)
_ROWS_FIRST = _FLASH[2:] + _EFFICIENT[2:]

FUSED_ATTENTION: dict[OpOverload, Callable[..., Any]] = {
    op: functools.partial(_backward if "backward" in op.name() else _forward, op)
    for op in _FLASH + _EFFICIENT + _CUDNN
}
