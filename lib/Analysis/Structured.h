// Reads the structure of linalg.generic and of the tensor ops that rearrange elements.
#ifndef TALLOW_ANALYSIS_STRUCTURED_H
#define TALLOW_ANALYSIS_STRUCTURED_H

#include "Support/Inspect.h"

#include <mlir-c/AffineMap.h>

typedef struct {
  MlirOperation op;
  Values operands; // the inputs, then the initial values of the results
  int inputs;
  int loops, reductions;
  bool *is_reduction;
  MlirAffineMap *maps;
  MlirBlock body;
} Generic;

// Refuses an op that works on memrefs, or writes an element from several parallel iterations.
Generic read_generic(Builder *b, MlirOperation op);

int loop_at(const Generic *g, int position, int dim);   // -1 unless the index is just one loop
int dim_with(const Generic *g, int position, int loop); // the inverse of `loop_at`, or -1
bool uses_loop(const Generic *g, int position, int loop);
bool reads_window(const Generic *g, int position); // some index is computed, as in a convolution
// An operand and dimension whose size is the loop's extent. A static one if there is any.
void find_extent(Builder *b, const Generic *g, int loop, int *position, int *dim);
int64_t static_extent(Builder *b, const Generic *g, int loop);       // or DYNAMIC
int64_t static_iterations(Builder *b, const Generic *g, Ints loops); // or DYNAMIC
// Whether the operand's dimensions are the first `count` loops in order, unit ones aside.
bool spans_loops(Builder *b, const Generic *g, int position, int count);

MlirAffineExpr shifted_loop(Builder *b, int loop, int other,
                            int64_t factor); // loop + other * factor
// B for an index `loop floordiv B`, and 1 for any other.
int64_t block_of_index(MlirAffineExpr index);

Ints loops_of_kind(Builder *b, const Generic *g, bool are_reductions);

// Whether the body yields one of its inputs unchanged.
bool only_copies(const Generic *g);
// Whether the body does more than arithmetic that is safe on any values.
bool may_trap(Builder *b, MlirOperation generic);
// Whether the body adds the product of its two inputs, which it may widen, to its result.
bool multiplies_and_adds(const Generic *g);
bool multiplies_and_adds_i32(const Generic *g); // the same for signed integers

bool is_reshape(MlirOperation op); // a tensor.expand_shape, collapse_shape or cast
// For tensor.expand_shape and collapse_shape: the wide side's dimensions for a narrow side's one.
Ints reassociation_group(Builder *b, MlirOperation op, int narrow_dim);
Ints sized_dims(Builder *b, MlirOperation op, int narrow_dim); // those of them whose size is not 1
// A list such as a slice's offsets, from an attribute and from the operands for its DYNAMIC
// entries. The static entries are built as constants.
Values mixed_values(Builder *b, MlirOperation op, const char *attr, Values dynamic);
// For a slice that may drop unit dimensions: the source dimension behind each of the slice's.
Ints kept_dims(Builder *b, MlirOperation op, MlirValue slice);

#endif
