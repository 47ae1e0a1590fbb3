// Sees a matrix product in a linalg.generic, whether it is a matmul or a convolution.
#ifndef TALLOW_ANALYSIS_CONTRACTION_H
#define TALLOW_ANALYSIS_CONTRACTION_H

#include "Analysis/Structured.h"

// The loops of result[batch, rows, column] += left[batch, rows, depth] * right[batch, depth,
// column].
typedef struct {
  Ints batch, rows;
  Ints depth; // outermost first: a convolution's window, then its channels
  int column; // -1 if the rhs has no loop of its own, as in a depthwise convolution
} Contraction;

bool match_contraction(Builder *b, const Generic *g, Contraction *c);

#endif
