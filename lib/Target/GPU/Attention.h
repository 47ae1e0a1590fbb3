// Shows a kernel as softmax(scores) * values, so that it can go through the keys block by block
// with a running maximum and sum.
#ifndef TALLOW_TARGET_GPU_ATTENTION_H
#define TALLOW_TARGET_GPU_ATTENTION_H

#include "Target/GPU/Matmul.h"

// The two matmuls have the same matrices and rows. The sizes of the heads are static.
struct Attention {
  // M is the queries, N the keys, and K the size of their heads.
  GpuMatmul scores;
  // K is the keys. Its lhs, the probabilities, must not be asked for. Give
  // `store_epilogue_at` the weighted sum, after `divide_by_sum`.
  GpuMatmul output;
  MlirValue softmax_input;
  bool masked_rows_give_zero; // else NaN
  bool is_causal;
};

// How many of the first keys these rows need. The scores of the others are all masked.
const Index *keys_needed(Attention *a, const Index *first_row, int rows);
// What the softmax takes, as an f32, for an accumulator of the first matmul: scaled and masked.
MlirValue score_at(Attention *a, MatmulIndex cell, MlirValue acc);
// `sum` is that of exp(score - maximum) over the row, and is 0 if every score is minus infinity.
MlirValue divide_by_sum(Attention *a, MlirValue weighted, MlirValue sum);

#endif
