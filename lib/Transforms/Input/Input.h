// The parts of the passes that take other stacks' IR.
#ifndef TALLOW_TRANSFORMS_INPUT_INPUT_H
#define TALLOW_TRANSFORMS_INPUT_INPUT_H

#include "Support/Inspect.h"
#include "Support/Map.h"

//===- tallow-legalize-input ------------------------------------------------------------------===//

void lower_tosa(Builder *b, MlirOperation module);
void lower_globals(Builder *b, MlirOperation module);

// Builds, at the cursor, what replaces the op's results.
typedef Values InputLowering(Builder *b, MlirOperation op);
InputLowering lower_softmax, lower_gather, lower_scatter, lower_tm_attention, lower_tm_scan,
    lower_tm_scatter, lower_tm_sort, lower_tm_topk;

// The loops that tallow-prepare-loops-for-iree has rewritten get their tensor.insert back.
bool inserts_one_element(Builder *b, MlirOperation op);
InputLowering lower_element_slice;

// Stops the program unless `index`, which it gives back, is below `size`.
MlirValue assert_index(Builder *b, MlirValue index, MlirValue size);

// A softmax in the form that the back ends fuse. Half precision is computed in f32.
MlirValue build_softmax(Builder *b, MlirValue x, int dim, bool masked_rows_give_zero);
MlirValue convert_floats(Builder *b, MlirValue tensor, MlirType element);

//===- tallow-canonicalize-input --------------------------------------------------------------===//

// Each may redirect the uses of a linalg.generic's results, or change its operands, and says
// whether it did. It erases nothing.
typedef bool InputRule(Builder *b, MlirOperation generic);
InputRule drop_unused_results, inline_splats, raise_softmax, fold_repeated_rhs, multiply_out_powers;

bool is_dense_generic(Builder *b, MlirOperation generic); // on tensors, none of them sparse

// These take a function, and likewise leave unused ops behind.
bool simplify_sizes(Builder *b, MlirOperation function);
bool put_channels_first(Builder *b, MlirOperation function);

#endif
