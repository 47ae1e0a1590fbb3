// ONNX's Resize, which torch-mlir's front end writes as `aten.__interpolate` with modes of its own.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_ONNX_RESIZE_H
#define TALLOW_CONVERSION_TORCHTOLINALG_ONNX_RESIZE_H

#include "Conversion/Lowering.h"

// Absent if PyTorch has the same resize.
Tensor t_onnx_resize(Builder *b, const Args *a);

#endif
