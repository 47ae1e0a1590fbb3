// Finds the tensors that are decoded from narrow weights, and follows dimensions back to those.
#ifndef TALLOW_ANALYSIS_DECODING_H
#define TALLOW_ANALYSIS_DECODING_H

#include "Analysis/Structured.h"
#include "Support/Map.h"

// For the two questions below, about the tensors of one function.
Map measure_inflation(Builder *b, MlirOperation function, const Map *constant_ops);
// Whether it is computed element by element from weights that take clearly less memory, one of
// which has 8 or 16 bits. Storing it would undo their saving.
bool is_decoded(const Map *inflation, MlirValue tensor);
// Whether a decoding that reads it should compute it too, rather than have it stored.
bool is_step_of_decoding(const Map *inflation, MlirValue tensor);

// Whether the op only rearranges its first operand: a reshape, a slice or a transposition.
bool is_view(Builder *b, MlirOperation op);

enum { NO_DIM = -1, MIXED_DIM = -2 };
// The dimension of an operand whose index is that of the result's `dim`, or differs from it by a
// multiple of `tile`. NO_DIM if the operand is the same throughout a tile, or else MIXED_DIM.
int source_dim(Builder *b, MlirOperation op, int position, int dim, int64_t tile);

// The largest of the linalg.unpack ops that a tensor is decoded from; or null.
MlirOperation largest_unpack(Builder *b, MlirValue tensor);

#endif
