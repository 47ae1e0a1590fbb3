// Affine quantisation, through which every quantising and dequantising op is lowered.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_QUANTIZED_QUANTIZATION_H
#define TALLOW_CONVERSION_TORCHTOLINALG_QUANTIZED_QUANTIZATION_H

#include "Conversion/Lowering.h"

// A code stands for `(code - zero_point) * scale + offset`. Each parameter is a number, or a tensor
// of any shape that has an element for each block, in row-major order.
typedef struct {
  Tensor scale;
  Tensor zero_point, offset; // may be absent
  Shape block;               // its size along each dim; 0 for the whole dim. `{0}` is one block
  int64_t min, max;          // the range of integer codes
  bool is_paired;            // see ATTR_PAIRED_DIM
  int paired_dim;
} Quantization;

bool has_zero_point(Quantization q); // that is not known to be 0

Shape channel_block(Shape shape, int dim);  // each index along `dim` has a block
Shape group_block(Shape shape, Size group); // blocks lie along the last dim

// The number of blocks along each dim. The last one may be short.
Shape block_counts(Builder *b, Shape shape, Shape block);

// One linalg.generic in the shape of `codes`, which the back end recognises.
Tensor t_dequantize(Builder *b, Tensor codes, Quantization q, Dtype dtype);
// `x` times the transpose of that, in the compute dtype of `x`.
Tensor t_quantized_linear(Builder *b, Tensor x, Tensor codes, Quantization q);

// `clamp(round(x * (1 / scale)) + zero_point, min, max).to(dtype)`, with each step rounded to the
// dtype that PyTorch's promotion gives it. It takes no offset, and only whole blocks.
typedef enum { ROUND_THEN_SHIFT, SHIFT_THEN_ROUND } RoundingOrder;
Tensor t_quantize(Builder *b, Tensor x, Quantization q, RoundingOrder order, Dtype dtype);

// A view in which each block spans the dims `within`, and the other dims count the blocks.
typedef struct {
  Tensor tensor;
  Dims within;
} Blocked;

Blocked split_blocks(Builder *b, Tensor x, Shape block);
Tensor per_block(Builder *b, Blocked x, Tensor parameter); // so that it broadcasts to `x`

// The statistics of each block, from which parameters are chosen. They have the compute dtype.
typedef struct {
  Tensor least, greatest;
} Extremes;

Extremes t_block_extremes(Builder *b, Blocked x);
Tensor t_block_magnitude(Builder *b, Blocked x); // the greatest absolute value

// What a tensor of `dtype` would hold of a value in its compute dtype. No fusion skips this
// rounding, because it may decide a code.
MlirValue s_rounded(Builder *b, MlirValue x, Dtype dtype);
MlirValue s_step(Builder *b, MlirValue span, double steps, Dtype dtype); // their quotient, rounded
MlirValue s_clamp(Builder *b, MlirValue x, double least, double greatest);
// For values from `low` to `high` times the scale, as XNNPACK and KleidiAI choose it.
MlirValue s_int8_zero_point(Builder *b, MlirValue low, MlirValue high, Dtype dtype);

#endif
