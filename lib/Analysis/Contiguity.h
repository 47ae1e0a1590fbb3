// Finds the direction in which a kernel's tensor runs along memory, so that neighbouring threads
// can be given neighbouring addresses. A wrong guess costs only speed.
#ifndef TALLOW_ANALYSIS_CONTIGUITY_H
#define TALLOW_ANALYSIS_CONTIGUITY_H

#include "Analysis/Structured.h"

// The dimension that is contiguous in the largest tensor from which this one is made; or -1.
int contiguous_dim(Builder *b, MlirValue tensor);
// The loop that indexes that dimension of an operand; or -1, also if it is a window's.
int contiguous_loop(Builder *b, const Generic *g, int position);
int largest_input(Builder *b, const Generic *g); // -1 if none is a tensor

#endif
