// A decomposition says how to compute a torch op from simpler ones. It is a table row, with a
// formula in the notation of PyTorch's Python API:
//
//   {"aten.silu", "self * sigmoid(self)", WIDENED},
//
// `torch-decompose-complex-ops` writes out the ops that the formula calls. The conversion to linalg
// lowers them on the spot, for an op that has no lowering of its own.
//
// Where an op has both, the pass checks its operands with the lowering, and converts the formula's
// results to the lowering's dtypes. So such a formula need do neither.
//
// docs/decompositions.md describes the notation.
#ifndef TALLOW_CONVERSION_DECOMPOSE_DECOMPOSITION_H
#define TALLOW_CONVERSION_DECOMPOSE_DECOMPOSITION_H

#include "Conversion/Lowering.h"

// The dtype in which a formula sees the op's tensors. Its results are converted back.
typedef enum {
  AS_GIVEN,
  WIDENED,      // each 16-bit float becomes float32; the first tensor has the results' dtype
  COMMON,       // they are promoted to one dtype, and then widened
  COMMON_FLOAT, // the same, but bools and integers become float32
} Operands;

typedef struct {
  const char *ops; // an argument that only some of them have is None in the others
  const char *formula;
  Operands operands;
  unsigned takes; // the categories that the results' dtype may have, or 0 for all
} Decomposition;

// A function that formulas may call, such as {"cube(x)", "x * x * x"}.
typedef struct {
  const char *signature, *formula;
} Definition;

// A file's rows, and the functions that only they use. Registry.c lists its `family`.
typedef struct {
  Family family;
  const Definition *definitions;
  int definition_count;
} DecompositionTable;

void drive_decomposition(Builder *b, Args *a, const void *row);

#define DECOMPOSITIONS(name, table)                                                                \
  .family = {name, .stages = TO_LINALG, ROWS(table), .drive = drive_decomposition,                 \
             .takes_limited_dtypes = true}
#define DEFINITIONS(table) .definitions = (table), .definition_count = COUNT(table)

extern const DecompositionTable shared_definitions;

Rule find_decomposition(const char *op); // even if the op has a lowering of its own

// The pass. Its one option lists the ops to keep.
void decompose_complex_ops(Builder *b, MlirOperation root, const char *const *options);

#endif
