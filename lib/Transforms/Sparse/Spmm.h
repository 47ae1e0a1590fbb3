// SpMM, the matmul of a sparse and a dense matrix, as a linalg.generic on dense tensors that any
// back end can run: its body loops over the blocks of one row. ATTR_SPARSE marks it for those that
// can do better.
//
// The result has an element for each row of the sparse matrix and each of the dense one's vectors.
// These are called tokens, which they are in a transformer.
#ifndef TALLOW_TRANSFORMS_SPARSE_SPMM_H
#define TALLOW_TRANSFORMS_SPARSE_SPMM_H

#include "Transforms/Sparse/Matrix.h"

// How the dense operand or the result holds its tokens.
typedef enum {
  TOKENS_FIRST,     // [tokens, features]
  TOKENS_LAST,      // [features, tokens]
  TOKENS_IN_PANELS, // [panels, features, the tokens of a panel]
} TokenLayout;

static inline int feature_dim(TokenLayout layout) { return layout != TOKENS_LAST; }

typedef struct {
  Matrix matrix; // compressed
  MlirValue dense;
  TokenLayout dense_layout, result_layout;
  int64_t padding; // the multiple of `padded_matrix`, or 1
} Spmm;

// `sizes` are the result's. Its elements are summed in their own type.
MlirValue build_spmm(Builder *b, Spmm spmm, Values sizes, MlirType element);

bool is_spmm(MlirOperation op);

// The matrix comes without its counts, which are the sizes of its tensors.
Spmm read_spmm(Builder *b, MlirOperation op);

// On a CPU, results are transposed in squares of whole vectors, so blocks of rows are multiples of:
enum { SPMM_ROW_MULTIPLE = 16 };
// The widest vector, of at most `most` lanes, that divides a panel.
static inline int spmm_lanes(int64_t panel, int most) {
  return (int)((panel | most) & -(panel | most));
}

#endif
