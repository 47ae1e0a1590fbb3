"""Convolutions, plain and transposed."""

from collections.abc import Sequence
from typing import Any

from tallow._onnx.ops.elementwise import activation
from tallow._onnx.ops.table import MICROSOFT, op
from tallow._onnx.ops.windows import split_padding, window_over
from tallow._onnx.trace.sizes import Size
from tallow._onnx.trace.values import Value, call
from tallow.importer.analysis.nodes import aten


@op("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Value:
    window, zeros = window_over(x, w.shape[2:], **geometry), [0] * (x.rank - 2)
    if (pads := window.even_pads()) is None:
        x, pads = x.pad(window.pads), zeros
    settings = window.strides, pads, window.dilations, False, zeros, group
    return call(aten.convolution, x, w, bias, *settings)


@op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    added: Value | None = None,
    *,
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    name, (alpha, beta) = (
        attributes.pop("activation", None),
        (activation_params[:1], activation_params[1:]),
    )
    y = conv(x, w, bias, **attributes)
    y = y + added if added else y
    return activation(name, alpha=[*alpha], beta=[*beta])(y) if name else y


@op("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Value:
    """Its pads crop the result."""
    rank = x.rank - 2
    window, zeros = window_over(x, w.shape[2:], **geometry), [0] * rank
    extras, sizes, steps = output_padding or zeros, x.shape[2:], window.strides
    if output_shape or auto_pad.startswith("SAME"):
        scaled = [size * step for size, step in zip(sizes, steps, strict=True)]
        wanted: Sequence[Size] = output_shape[-rank:] if output_shape else scaled
        for i in range(rank):
            total = (sizes[i] - 1) * steps[i] + extras[i] + window.spans[i] - wanted[i]
            is_short = isinstance(total, int) and total < 0
            window.pads[i] = (
                (0, total) if is_short else split_padding(total, auto_pad == "SAME_UPPER")
            )

    def convolve(bias: Value | None, pads: Sequence[int], extras: Sequence[int]) -> Value:
        settings = steps, pads, window.dilations, True, extras, group
        return call(aten.convolution, x, w, bias, *settings)

    if (pads := window.even_pads()) and all(map(int.__lt__, extras, steps)):
        return convolve(bias, pads, extras)
    crops = [(-a, extra - b) for (a, b), extra in zip(window.pads, extras, strict=True)]
    y = convolve(None, zeros, zeros).pad(crops)
    return y + bias.along(1, x.rank) if bias else y
