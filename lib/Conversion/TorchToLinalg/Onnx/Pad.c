// ONNX's Pad in the modes that repeat elements. It takes any dims, and crops before it pads.
#include "Conversion/TorchToLinalg/Onnx/Pad.h"
#include "Conversion/Builders/Nest.h"

// Where a position that may lie outside `size` elements reads from.
static MlirValue source_index(Builder *b, PadMode mode, MlirValue index, Size size) {
  if (mode == PAD_REPLICATE)
    return clamp_index(b, index, size);
  Size period = mode == PAD_CIRCULAR ? size : size_times(b, size_plus(b, size, -1), 2);
  MlirValue length = size_value(b, size_max(b, period, fixed(1)));
  index = s_binary(b, "arith.remsi", index, length);
  index = s_binary(b, "arith.remsi", s_add(b, index, length), length);
  return mode == PAD_CIRCULAR ? index : s_min(b, index, s_sub(b, length, index));
}

Tensor t_onnx_pad(Builder *b, Tensor x, Sizes amounts, PadMode mode) {
  if (amounts.count % 2 || amounts.count / 2 > x.shape.rank)
    fail(b, "it needs two amounts for each padded dim");
  Shape shape = x.shape, before = {x.shape.rank};
  int first = x.shape.rank - (amounts.count / 2);
  for (int d = first; d < x.shape.rank; d++) {
    const Size *pair = &amounts.at[2 * (x.shape.rank - 1 - d)];
    before.at[d] = size_max(b, pair[0], fixed(0));
    Size start = size_sub(b, before.at[d], pair[0]);
    Size kept = size_add(b, size_sub(b, shape.at[d], start), size_min(b, pair[1], fixed(0)));
    require(b, kept, GT, fixed(0), "an element must be left to pad with");
    shape.at[d] = size_add(b, shape.at[d], size_add(b, pair[0], pair[1]));
    x = t_slice(b, x, d, start, kept);
  }
  Loops loops = begin_map(b, shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, shape.rank);
  for (int d = first; d < shape.rank; d++)
    at.at[d] =
        source_index(b, mode, s_sub(b, at.at[d], size_value(b, before.at[d])), x.shape.at[d]);
  return end_map(b, &loops, t_extract(b, x, at));
}
