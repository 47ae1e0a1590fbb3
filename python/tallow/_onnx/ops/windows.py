"""The geometry of the windows that convolutions and pooling slide over their inputs."""

from collections.abc import Sequence
from typing import NamedTuple

from tallow._onnx.ops.table import option
from tallow._onnx.trace.sizes import Size, ceil_divide, size_max
from tallow._onnx.trace.values import Value, call
from tallow.importer.analysis.nodes import aten

Pads = list[tuple[Size, Size]]


class Window(NamedTuple):
    """Each field has an entry for each spatial dim."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: Pads

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * gap + 1 for k, gap in zip(self.kernel, self.dilations, strict=True)]

    def even_pads(self) -> list[int] | None:
        """PyTorch's ops take one constant for both ends of a dim."""
        pads = [x for x, y in self.pads if x == y and isinstance(x, int) and x >= 0]
        return pads if len(pads) == len(self.pads) else None

    def unfold(self, padded: Value) -> Value:
        """Adds a dim at the end for each dim of the window."""
        for dim, (span, step, gap) in enumerate(
            zip(self.spans, self.strides, self.dilations, strict=True), 2
        ):
            padded = call(aten.unfold, padded, dim, span, step).slice(-1, 0, span, gap)
        return padded


def split_padding(total: Size, is_more_after: bool) -> tuple[Size, Size]:
    half = total // 2
    return (half, total - half) if is_more_after else (total - half, half)


def window_over(
    x: Value,
    kernel_shape: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Window:
    rank = x.rank - 2
    given = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    ends: Pads = list(zip(given[:rank], given[rank:], strict=True))
    ones = [1] * rank
    window = Window(
        [int(k) for k in kernel_shape], [*(strides or ones)], [*(dilations or ones)], ends
    )
    modes = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    if option("auto_pad", auto_pad or "NOTSET", modes):
        for i, (size, span, step) in enumerate(
            zip(x.shape[2:], window.spans, window.strides, strict=True)
        ):
            total = size_max((ceil_divide(size, step) - 1) * step + span - size, 0)
            ends[i] = split_padding(total, auto_pad == "SAME_UPPER")
    return window
