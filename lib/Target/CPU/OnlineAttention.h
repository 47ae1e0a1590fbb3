// One task of attention with an online softmax: a block of queries, which passes all the keys.
#ifndef TALLOW_TARGET_CPU_ONLINEATTENTION_H
#define TALLOW_TARGET_CPU_ONLINEATTENTION_H

#include "Analysis/Masking.h"
#include "Target/CPU/Matmul.h"

// A matmul whose lhs is in scratch memory, in rows that start at `first_term` of K.
typedef struct {
  PackedMatmul p; // first, so that its callbacks can find the rest
  const Buffer *lhs;
  const Index *first_term;
} BlockMatmul;

typedef struct {
  KernelCode *k;
  SoftmaxMatch softmax;
  BlockMatmul scores, output;
  int lanes;
  int key_step; // keys are taken, or skipped, in whole steps
  const Index *batch;
  Span rows; // of the batch's matrix
  // By query:
  Buffer *queries;
  Buffer *weights;         // of the current block of keys: scores, then logits, then their exps
  Buffer *maxima, *sums;   // so far; a sum is still a vector
  Buffer *shifts, *scales; // what this block takes from its logits, and multiplies the past by
  Buffer *totals;          // the weighted values so far
} QueryBlock;

// A loop over the block's queries, which the matmuls' views follow. Gives the row in the block.
const Index *open_queries(QueryBlock *q, Loop *loop, Values carried);
// The softmax's input for the current query and these keys, if they had this score.
MlirValue logit_of(QueryBlock *q, const Index *keys, MlirValue score);
// These two pass over a NaN in `x`, so each step is one instruction.
MlirValue quick_max(Builder *b, MlirValue x, MlirValue greatest);
MlirValue greatest_lane(Builder *b, MlirValue x);

//===- Skipping the keys that a mask hides (HiddenKeys.c) -------------------------------------===//

enum { MIN_KEYS_TO_SKIP = 64 }; // with fewer, looking costs more than skipping saves

typedef struct {
  QueryBlock *q;
  const Buffer *measured_batch, *magnitudes; // of its keys and its values
  MlirValue score_bound;                     // no score of the block is greater in magnitude
  const Buffer *greatest_skipped;            // logit
  MlirValue may_skip;
  Control attempts;
} Skipping;

Skipping prepare_skipping(QueryBlock *q); // ahead of the tasks
// What lies between these two is run again without skipping, if that has left out a key that
// matters.
void begin_attempt(Skipping *s);
void end_attempt(Skipping *s);
// Drops the hidden steps from both ends of a span of steps.
Span trim_hidden_steps(Skipping *s, Span steps);

#endif
