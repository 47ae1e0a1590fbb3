// A contraction of quantised operands, as IntegerMatmul.c and Rescale.c rewrite it.
#ifndef TALLOW_TRANSFORMS_DATATILING_PRODUCT_H
#define TALLOW_TRANSFORMS_DATATILING_PRODUCT_H

#include "Transforms/DataTiling/Codes.h"
#include "Transforms/DataTiling/Dequantized.h"

#include <mlir-c/AffineExpr.h>

typedef struct {
  DataTiler *p;
  Generic g;
  Contraction c;
  Dequantized lhs, rhs;
  int k;         // the innermost loop of K, along which quads are formed
  int64_t block; // of that loop; or WHOLE_DIM
  Values sizes;  // of the sums: the result's, and then the number of blocks, if there are several
  CodeLayout layout;
  bool has_signed_rhs;
  MlirValue quads; // of the lhs
} Product;

// An input of an op whose loops are the dimensions of the sums. Its tensor may be null.
typedef struct {
  MlirValue tensor;
  MlirAffineMap map;
} Term;

static inline MlirAffineExpr loop_expr(Builder *b, int64_t loop) {
  return mlirAffineDimExprGet(b->context, loop);
}

static inline MlirAffineExpr scaled_loop(Builder *b, int64_t loop, int64_t factor) {
  return mlirAffineMulExprGet(loop_expr(b, loop), mlirAffineConstantExprGet(b->context, factor));
}

static inline bool is_shifted(const Parameter *zero_point) {
  return zero_point->tensor.ptr || zero_point->constant;
}

// The blocks of a parameter along the innermost loop of K. They are 1 if it changes along another.
int64_t block_along_k(const Product *x, int position, const Parameter *parameter);
// The map of an operand's quads, or with position 2 of the sums, over the contraction's loops and
// then that of the blocks.
MlirAffineMap blocked_map(const Product *x, int position);
// The dimensions of the sums that an operand does not have get the size 1.
Values sizes_for(const Product *x, int position);
Term broadcast_term(Builder *b, MlirValue tensor, int loops);

// The contraction's result, from the sums of products of codes, and those of the lhs's codes.
MlirValue real_result(const Product *x, MlirValue sums, Term lhs_sums);

#endif
