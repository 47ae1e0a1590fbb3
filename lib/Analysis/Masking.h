// Reads what an attention kernel does to its scores between its two matmuls.
#ifndef TALLOW_ANALYSIS_MASKING_H
#define TALLOW_ANALYSIS_MASKING_H

#include "Analysis/Softmax.h"

// The softmax between the matmuls among `ops`, if elementwise ops are all else that lies there and
// the heads have a static size. Otherwise its `input` is null.
SoftmaxMatch match_plain_attention(Builder *b, Ops ops);

// Whether the ops from the first matmul to `logits` add or select something that may hide a key,
// and make each logit a monotonic function of its own score. The logits of the least and the
// greatest score then bound all others, or one of the two is a NaN or infinity.
bool has_monotonic_mask(Builder *b, Ops ops, MlirValue logits);

#endif
