// Fuses the three kernels of attention into one.
#ifndef TALLOW_TRANSFORMS_FUSION_ATTENTION_H
#define TALLOW_TRANSFORMS_FUSION_ATTENTION_H

#include "Transforms/Fusion/Fusion.h"

// Attention has three phases: a matmul, a reduction over each of its rows, and a matmul with those
// rows. If a few rows at a time go through all three, the scores never leave the cache, and memory
// grows linearly with the length. This links such kernels by `previous` and `has_next_phase`.
void fuse_attention(Builder *b, Kernels kernels, const Map *constant_ops, Map *sizes);

#endif
