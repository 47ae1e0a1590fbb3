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
  // `store_epilogue_at` the weighted sum, after `divide_by_sums`.
  GpuMatmul output;
  MlirValue softmax_input;
  bool masked_rows_give_zero; // else NaN
  bool is_causal;
};

Attention view_as_attention(GpuKernel *k);

// Opens a grid with a workgroup for each block of MC queries. Gives the corner of this one's.
MatmulIndex open_attention_grid(Attention *a, int threads);
// The blocks of NC keys that these rows need. The scores of the others are all masked.
Span key_blocks(Attention *a, const Index *first_row, int rows);
// What the softmax takes, as an f32, for an accumulator of the first matmul: scaled and masked.
// The row must be in range. A column past the last key gives minus infinity.
MlirValue score_at(Attention *a, MatmulIndex cell, MlirValue acc);

// What a thread carries from one block of keys to the next. Its sums cover only its own keys.
typedef struct {
  int queries;
  int score_run, acc_run; // its scores and accumulators are each query's in turn, so many at a time
  MlirValue (*exp)(Builder *b, MlirValue x);
  Values state; // the three below, one after another
  MlirValue *maxima, *sums;
  Values accs;
} Running;

MlirValue exact_exp(Builder *b, MlirValue x);
void start_running(Builder *b, Running *r, Values accs);
void resume_running(Running *r, Values state);
// Turns a query's scores into weights relative to its new maximum, and rescales what came before.
void weigh_scores(Builder *b, Running *r, int query, MlirValue maximum, Values scores);
// The sums must cover whole rows by then. One is 0 if all of its scores are minus infinity.
void divide_by_sums(Attention *a, Running *r);

#endif
