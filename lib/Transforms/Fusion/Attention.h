// Finds runs of kernels that should take a few rows at a time through all of them.
#ifndef TALLOW_TRANSFORMS_FUSION_ATTENTION_H
#define TALLOW_TRANSFORMS_FUSION_ATTENTION_H

#include "Transforms/Fusion/Fusion.h"

// Attention is a product, a pass over each of its rows, and a product with those rows. Chained, its
// scores never leave the cache, and its memory grows linearly with the length of the sequence.
// This sets `previous` in the later kernels of each such chain, and `has_next_phase` in the
// earlier.
void fuse_attention(Builder *b, Kernels kernels, const Map *constant_ops, Map *sizes);
// Whether these ops of a kernel function are such a chain.
bool is_chain(Ops ops);

#endif
