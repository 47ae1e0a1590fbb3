// Generates tokens with a module that `tallow.compile_generator` made. This is part of the runtime
// library, and knows nothing of text: prompts and results are token ids.
#ifndef TALLOW_GENERATE_H
#define TALLOW_GENERATE_H

#include "tallow/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// A KV cache, with a slot for each sequence of a batch. Any number of generators may share one
// module and run at once. Calls on one generator take turns.
typedef struct TallowGenerator TallowGenerator;

// On a CPU, the cache takes memory only as it fills. The module may be freed first.
TallowStatus tallow_generator_create(TallowModule *module, TallowGenerator **generator);
void tallow_generator_free(TallowGenerator *generator);
// Forgets the sequences that the cache holds, and gives its memory back.
TallowStatus tallow_generator_reset(TallowGenerator *generator);

typedef struct {
  int64_t max_length; // of a prompt and its new tokens together, and of a source of tokens
  int64_t max_batch;
  int64_t vocabulary_size;
  const TallowPort *source; // the encoder's input, whose first size is the batch; or null
} TallowGeneratorInfo;

const TallowGeneratorInfo *tallow_generator_info(const TallowGenerator *generator);

typedef struct {
  const int64_t *ids;
  int64_t count;
} TallowTokens;

typedef struct {
  TallowTokens prompt; // without padding. After an encoder it is the decoder's start tokens
  uint64_t seed;       // the same seed draws the same tokens, whatever else is in the batch
  // The encoder's input, as a batch of one on the CPU. A source of tokens may have a mask, with a
  // false for each that is to be ignored.
  const DLTensor *source;
  const bool *source_mask;
} TallowSequence;

// A new token. The arrays last until the callback returns, and have an entry for each id.
typedef struct {
  int64_t sequence; // its position in the batch
  int64_t token;
  bool is_last;        // of this sequence
  const float *logits; // as the model gave them
  const float *scores; // after the options, with minus infinity for what they rule out
  int64_t reused;      // how many tokens of the prompt were in the cache already
} TallowTokenEvent;

typedef enum {
  TALLOW_GO_ON,
  TALLOW_END_SEQUENCE,
  TALLOW_END_BATCH, // and the call returns TALLOW_STOPPED
} TallowNextStep;

// Zeros are the defaults, and null stands for all of them: greedy tokens until the cache is full.
// The fields from `repetition_penalty` to `min_p` apply in their order here, as in Transformers.
typedef struct {
  int64_t max_new_tokens;
  int64_t min_new_tokens; // until then the end tokens are ruled out
  TallowTokens end_tokens;

  double repetition_penalty;
  int64_t no_repeat_ngram_size;
  TallowTokens bad_words;   // sequences that must not be completed, each followed by a -1
  TallowTokens forced;      // the first new tokens. A -1 leaves one free
  TallowTokens forced_last; // the only choices for token number `max_new_tokens`
  TallowTokens suppressed;
  TallowTokens suppressed_first; // as the first token after the `forced` ones
  double temperature;            // above 0 to draw a token, rather than take the likeliest
  int64_t top_k;
  double top_p;
  double min_p;

  // Both are called on the calling thread, and must not use this generator but to read its tokens.
  // Each step gives a token to every sequence that has not ended, in the order of the batch.
  TallowNextStep (*on_token)(void *user, const TallowTokenEvent *event);
  bool (*on_chunk)(void *user); // comes between the chunks of a long prompt. False ends the batch
  void *user;
  int64_t threads; // 0 for `tallow_default_threads`
  // Not 0 if `on_token` needs no logits or scores. They are then null, and a GPU keeps them.
  int64_t tokens_only;
} TallowGenerateOptions;

// `tallow_generator_defaults(generator, options)` sets the options to the model's generation
// config, but for its lengths and its forced tokens. The lists last as long as the generator.
void tallow_generator_defaults_sized(const TallowGenerator *generator,
                                     TallowGenerateOptions *options, size_t options_bytes);
#define tallow_generator_defaults(...)                                                             \
  tallow_generator_defaults_sized(__VA_ARGS__, sizeof(TallowGenerateOptions))

// `tallow_generate(generator, sequences, count, options)` continues each sequence to its end. What
// a prompt shares with the start of an earlier sequence is not computed again. On a CPU, a
// sequence's logits depend neither on the others nor on the number of threads. The generator is
// still usable after any failure.
TallowStatus tallow_generate_sized(TallowGenerator *generator, const TallowSequence *sequences,
                                   int64_t count, const TallowGenerateOptions *options,
                                   size_t options_bytes);
#define tallow_generate(...) tallow_generate_sized(__VA_ARGS__, sizeof(TallowGenerateOptions))

// The new tokens of a sequence in the latest call, which last until the next. None for a position
// that was not in its batch.
TallowTokens tallow_generated_tokens(const TallowGenerator *generator, int64_t sequence);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
