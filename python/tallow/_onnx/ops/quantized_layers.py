"""The whole layers that ONNX Runtime's quantisers write, each as its float layer."""

from typing import Any

import torch

from tallow._onnx.ops.attention import attend_projected
from tallow._onnx.ops.normalization import embed_layer_norm
from tallow._onnx.ops.quantized import decode, matmul_integer_to_float
from tallow._onnx.ops.recurrent import lstm
from tallow._onnx.ops.table import MICROSOFT, op, option, refuse
from tallow._onnx.trace.values import Value, arange, call, constant, stack
from tallow.importer.analysis.nodes import aten

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CODEBOOKS = {0: (*_FP4, *(-x for x in _FP4)), 1: _NF4}


@op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    outputs: Any,
    **attributes: Any,
) -> list[Value]:
    y = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_projected(y, mask, past, None, outputs=outputs, **attributes)


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(*inputs: Any, epsilon: float = 1e-12) -> list[Value]:
    """After the ids come five weights, the mask, the weights' scales, and their zero points."""
    parts = zip(inputs[2:7], inputs[8:13], inputs[13:18], strict=True)
    weights: list[Any] = [codes and decode(codes, *others) for codes, *others in parts]
    return embed_layer_norm(*[*inputs[:2], *weights, inputs[7]], epsilon=epsilon)


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(x: Value, w: Value, r: Value, *inputs: Any, **attributes: Any) -> list[Value]:
    """ONNX Runtime rounds the activations too, in groups that depend on its threads."""

    def decoded(codes: Value, scale: Value, zero_point: Value) -> Value:
        shape = codes.shape[0], scale.numel // codes.shape[0], 1
        steps = codes.movedim(1, 2).to(x.dtype) - zero_point.to(x.dtype).reshape(*shape)
        return steps * scale.reshape(*shape)

    return lstm(x, decoded(w, *inputs[5:7]), decoded(r, *inputs[7:]), *inputs[:5], **attributes)


@op("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    x: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The blocks run through the flat weight, and a byte's high nibble is the earlier code."""
    refuse(transB=not transB)
    codes = stack([packed >> 4, packed & 15], -1).reshape(2 * packed.numel).narrow(0, 0, N * K)
    values = constant(option("quant_type", quant_type, _CODEBOOKS), torch.float32).take(0, codes)
    weight = values * scales.to(torch.float32).take(0, arange(N * K) // block_size)
    return call(aten.linear, x, weight.reshape(N, K).to(x.dtype), None)
