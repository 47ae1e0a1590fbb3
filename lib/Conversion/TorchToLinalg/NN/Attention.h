// What the lowerings of attention share with those for training.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_NN_ATTENTION_H
#define TALLOW_CONVERSION_TORCHTOLINALG_NN_ATTENTION_H

#include "Conversion/Lowering.h"

// An op's operands, or those of some of its queries and keys.
typedef struct {
  Tensor query, key, value, mask;
  bool shares_heads;
  Size diagonal; // the first query's place less the first key's
} Attention;

Attention read_attention(Builder *b, const Args *a, bool shares_heads);
Tensor attention_scale(Builder *b, const Args *a, const Attention *p);
Tensor masked_scores(Builder *b, const Args *a, const Attention *p);
// Gives the output, and in `softmax` how its weights were found.
Tensor attend(Builder *b, const Args *a, const Attention *p, Softmax *softmax);

// Joins the rows of the neighbouring heads of `x` that one head of `y` serves.
Tensor join_heads(Builder *b, Tensor x, Tensor y);
Tensor matmul_by_heads(Builder *b, Tensor x, Tensor y, bool shares_heads);

#endif
