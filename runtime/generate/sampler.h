// Chooses a sequence's next token from its logits.
#ifndef TALLOW_RUNTIME_GENERATE_SAMPLER_H
#define TALLOW_RUNTIME_GENERATE_SAMPLER_H

#include "tallow/generate.h"

typedef struct {
  float score;
  int32_t token;
} Candidate;

// Memory with an entry for each token.
typedef struct {
  int64_t vocabulary_size;
  float *scores;
  Candidate *candidates;
} Sampler;

typedef struct {
  TallowTokens tokens; // the prompt, and then the new ones so far
  int64_t new_count;
  uint64_t seed;
} History;

// Refuses options that are out of range.
TallowStatus check_options(const TallowGenerateOptions *options, int64_t vocabulary_size);
bool has_token(TallowTokens tokens, int64_t token);

// Leaves the scores that it chose by in the sampler. The logits hold no NaN.
TallowStatus choose_token(Sampler *sampler, const TallowGenerateOptions *options, History history,
                          const float *logits, int64_t *token);

#endif
