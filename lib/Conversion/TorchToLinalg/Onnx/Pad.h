// Padding as ONNX defines it.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_ONNX_PAD_H
#define TALLOW_CONVERSION_TORCHTOLINALG_ONNX_PAD_H

#include "Conversion/Lowering.h"

typedef enum { PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR } PadMode;

// The amounts are in PyTorch's order: the last dim's two come first.
Tensor t_onnx_pad(Builder *b, Tensor x, Sizes amounts, PadMode mode);

#endif
