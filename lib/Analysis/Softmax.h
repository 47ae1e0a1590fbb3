// Recognises attention's softmax from the matmul that takes its probabilities.
#ifndef TALLOW_ANALYSIS_SOFTMAX_H
#define TALLOW_ANALYSIS_SOFTMAX_H

#include "Support/Inspect.h"

typedef struct {
  MlirValue input; // null if there is no softmax
  bool masked_rows_give_zero, is_causal;
} SoftmaxMatch;

// Looks through reshapes, and through casts that need not round.
SoftmaxMatch match_softmax(Builder *b, MlirValue probabilities);
// The one op in the body of a linalg.generic that maps each element to its own place; or null.
MlirOperation only_step(Builder *b, MlirOperation op);

#endif
