"""The rows of the table of ONNX ops, by family. Importing a family adds its rows."""

from tallow._onnx.ops import (  # noqa: F401
    attention,
    casts,
    classical,
    control_flow,
    convolution,
    creation,
    elementwise,
    indexing,
    linear_algebra,
    normalization,
    optimizers,
    packed,
    pooling,
    quantized,
    quantized_layers,
    recurrent,
    reductions,
    resampling,
    shapes,
    signal,
    vision,
)
from tallow._onnx.ops.table import find

__all__ = ["find"]
