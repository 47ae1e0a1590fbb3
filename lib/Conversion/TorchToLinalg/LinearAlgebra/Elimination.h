// Gaussian elimination on batched matrices: see BatchedMatrices.h.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_ELIMINATION_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_ELIMINATION_H

#include "Conversion/Builders/Loops.h"

// As LAPACK stores them: L, whose diagonal is 1, lies below U, and step `k` exchanged row `k` with
// row `pivots[k] - 1`.
typedef struct {
  Tensor lu, pivots;
} LuFactors;

LuFactors t_factor_lu(Builder *b, Tensor x);
// Reads the lower triangle and gives L, whose diagonal is 0 or NaN where `x` is not definite.
Tensor t_factor_cholesky(Builder *b, Tensor x);

typedef enum { LOWER, UPPER } Triangle;
typedef enum { STORED_DIAGONAL, UNIT_DIAGONAL } DiagonalKind;
// Solves `a @ result == x`, and reads only that triangle of `a`.
Tensor t_substitute(Builder *b, Tensor a, Triangle triangle, DiagonalKind diagonal, Tensor x);

typedef enum { FORWARDS, BACKWARDS } StepOrder;
Tensor t_exchange_rows(Builder *b, Tensor x, Tensor pivots, StepOrder direction);

#endif
