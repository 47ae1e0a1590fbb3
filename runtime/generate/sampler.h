// Chooses a sequence's next token from its logits.
#ifndef TALLOW_RUNTIME_GENERATE_SAMPLER_H
#define TALLOW_RUNTIME_GENERATE_SAMPLER_H

#include "tallow/generate.h"

typedef struct {
  float score;
  int32_t token;
} Candidate;

// What the constraints make of a token's logit.
typedef enum { UNCHANGED, PENALISED, BANNED, FORCED, RULE_COUNT } Rule;

// Memory with an entry for each token.
typedef struct {
  int64_t vocabulary_size;
  float *scores;
  Candidate *candidates;
  uint8_t *rules; // each a Rule
  bool has_rules; // some may be other than UNCHANGED
} Sampler;

typedef struct {
  TallowTokens tokens; // the prompt, and then the new ones so far
  int64_t new_count;
  uint64_t seed;
} History;

// Refuses options that are out of range.
TallowStatus check_options(const TallowGenerateOptions *options, int64_t vocabulary_size);
bool has_token(TallowTokens tokens, int64_t token);

// The parts of a choice that the host works out for a GPU too.
void find_rules(Sampler *sampler, const TallowGenerateOptions *options, History history);
double uniform_for(History history); // from 0 up to 1
TallowStatus report_nothing_to_draw(void);

// Leaves the scores that it chose by in the sampler. The logits hold no NaN.
TallowStatus choose_token(Sampler *sampler, const TallowGenerateOptions *options, History history,
                          const float *logits, int64_t *token);

#endif
