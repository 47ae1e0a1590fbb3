// The functions of a generator's module, which docs/generation.md defines.
#ifndef TALLOW_RUNTIME_GENERATE_MODEL_H
#define TALLOW_RUNTIME_GENERATE_MODEL_H

#include "tallow/generate.h"

// What one slot of the cache holds, and the sequence that is using it.
typedef struct {
  int64_t *tokens; // with room for `max_length`
  int64_t count;
  int64_t cached; // the keys and values of so many are in the cache
  TallowTensor source;
  bool *source_mask; // for a source of tokens
  bool is_encoded;
  float *logits; // of the token after the cached ones
  // A sampler on the device gives these at once, for the same token.
  float *scores;
  int64_t next_token;
} Slot;

typedef struct {
  TallowContext *context;
  TallowGeneratorInfo info;
  int64_t step, encode; // the functions' positions
  int64_t choose, draw; // likewise, if it samples on a GPU
  bool samples_on_device;
  int64_t input_ids;              // how many ids the decoder takes, which may be more than it gives
  int64_t source_ids;             // the same for an encoder that takes tokens; or else 0
  bool is_ragged;                 // sequences of different lengths can share a step
  TallowGenerateOptions defaults; // it owns the lists
} Model;

// `close_model` follows a failure too.
TallowStatus open_model(TallowModule *module, Model *model);
void close_model(Model *model);

static inline int64_t source_length(const Model *model, const Slot *slot) {
  return model->source_ids ? slot->source.sizes[1] : 0;
}

// Some slots, by their positions among `all`.
typedef struct {
  Slot *all;
  const int64_t *positions;
  int64_t count;
} Rows;

// Puts each slot's next `length` tokens in the cache, and gives it the logits that follow.
TallowStatus run_step(const Model *model, Rows batch, int64_t length, int threads);
struct ChainedCall;
// Runs a step on a GPU, and in the same batch the call that takes its logits. They come to the host
// only if `logits` is given. It leaves the slots as they are.
TallowStatus run_step_into(const Model *model, Rows batch, int64_t length, float *logits,
                           const struct ChainedCall *next);
TallowStatus report_nan_logits(void);
// Puts the keys and values of one slot's source in the cache.
TallowStatus run_encoder(const Model *model, Rows batch, int threads);

#endif
