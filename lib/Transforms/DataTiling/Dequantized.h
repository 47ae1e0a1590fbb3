// Sees a tensor as `(codes - zero_point) * scale + offset`, through the views that lie between it
// and the op that dequantises.
#ifndef TALLOW_TRANSFORMS_DATATILING_DEQUANTIZED_H
#define TALLOW_TRANSFORMS_DATATILING_DEQUANTIZED_H

#include "Transforms/DataTiling/Rules.h"

enum { WHOLE_DIM = 0 };

typedef struct {
  // In the shape of the codes, as a view that repeats the stored numbers. Null for a constant.
  MlirValue tensor;
  int64_t constant; // only a zero point can be other than 0
  // For each dimension: the size of the blocks within which it does not change, or WHOLE_DIM.
  Ints blocks;
} Parameter;

typedef struct {
  MlirValue codes; // i8, in the tensor's shape
  bool is_unsigned;
  Ints range;                          // see ATTR_RANGE; or empty
  int paired_dim;                      // see ATTR_PAIRED_DIM; or NO_DIM
  Parameter scale, zero_point, offset; // f32, i32 and f32
} Dequantized;

bool is_dequantized(Builder *b, MlirValue tensor);
// Builds the parts, each next to the op that it stands for. The codes are null if padding is in the
// way.
Dequantized split_dequantized(DataTiler *p, MlirValue tensor);

#endif
