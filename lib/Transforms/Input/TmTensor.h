// Reads the ops of torch-mlir's tm_tensor dialect, which nothing has verified before.
#ifndef TALLOW_TRANSFORMS_INPUT_TMTENSOR_H
#define TALLOW_TRANSFORMS_INPUT_TMTENSOR_H

#include "Transforms/Input/Input.h"

typedef struct {
  MlirOperation op;
  Values ins, outs; // ranked tensors; each result has the type of an output
  Map sizes;
} TmOp;

// `attributes` names all that the op may have, so that none of a later release goes unheeded.
TmOp read_tm_op(Builder *b, MlirOperation op, int least_ins, int most_ins, int outs,
                const char *attributes);
int read_dimension(Builder *b, const TmOp *tm);
// Requires the op's region to take these types, and to yield one value of that type.
void check_region(Builder *b, const TmOp *tm, Types arguments, MlirType yielded);
// When compiling, or else when the code runs.
void require_equal_sizes(Builder *b, Values x, Values y);

#endif
