// Generators share a module, take turns, stop when asked, and refuse what does not fit.
//
// REQUIRES: x86_64
// RUN: test-generators %S/../e2e/Inputs/decoder-format-4 \
// RUN:   %S/../e2e/Inputs/encoder-decoder-format-4
#include "Check.h"

#include "tallow/generate.h"

#include <pthread.h>

enum { NEW_TOKENS = 8, THREADS = 3, LONG_PROMPT = 300 };

static const int64_t ids[] = {5, 6, 7, 8, 9};
static const TallowSequence pair[] = {{{ids, 3}, .seed = 1}, {{ids + 3, 2}, .seed = 2}};

static TallowGenerator *open_generator(const char *folder) {
  TallowModule *module = NULL;
  TallowGenerator *generator = NULL;
  CHECK(!tallow_module_open(folder, &module) && !tallow_generator_create(module, &generator));
  tallow_module_free(module);
  return generator;
}

// The last sequence of a batch gets the tokens that it does alone.
static void check_alone(TallowGenerator *g, const TallowSequence *two,
                        const TallowGenerateOptions *options) {
  int64_t together[NEW_TOKENS];
  CHECK(!tallow_generate(g, two, 2, options) && tallow_generated_tokens(g, 1).count == NEW_TOKENS);
  memcpy(together, tallow_generated_tokens(g, 1).ids, sizeof together);
  CHECK(!tallow_generator_reset(g) && !tallow_generate(g, &two[1], 1, options));
  CHECK(!memcmp(together, tallow_generated_tokens(g, 0).ids, sizeof together));
  CHECK(tallow_generated_tokens(g, 1).count == 0);
}

static void *sample(void *module) {
  TallowGenerator *g = NULL;
  CHECK(!tallow_generator_create(module, &g));
  TallowGenerateOptions options = {NEW_TOKENS,
                                   .repetition_penalty = 1.2,
                                   .no_repeat_ngram_size = 2,
                                   .bad_words = {(int64_t[]){4, 5, -1, 6}, 4},
                                   .temperature = 2,
                                   .top_k = 40,
                                   .top_p = 0.9,
                                   .min_p = 0.01};
  check_alone(g, pair, &options);
  tallow_generator_free(g);
  return NULL;
}

static TallowNextStep end_early(void *generator, const TallowTokenEvent *event) {
  CHECK(tallow_generator_reset(generator) == TALLOW_INVALID_ARGUMENT);
  if (event->sequence == 0)
    return TALLOW_END_SEQUENCE;
  return tallow_generated_tokens(generator, 1).count == 3 ? TALLOW_END_BATCH : TALLOW_GO_ON;
}

static bool never(void *user) {
  (void)user;
  return false;
}

static void check_stopping(TallowGenerator *g) {
  TallowGenerateOptions options = {.on_token = end_early, .on_chunk = never, .user = g};
  CHECK(tallow_generate(g, pair, 2, &options) == TALLOW_STOPPED);
  CHECK(tallow_generated_tokens(g, 0).count == 1 && tallow_generated_tokens(g, 1).count == 3);
  static const int64_t zeros[LONG_PROMPT];
  TallowSequence lengthy = {{zeros, LONG_PROMPT}};
  CHECK(tallow_generate(g, &lengthy, 1, &options) == TALLOW_STOPPED);
  CHECK(tallow_generated_tokens(g, 0).count == 0 && !tallow_generate(g, &lengthy, 1, NULL));
  CHECK(tallow_generated_tokens(g, 0).count == tallow_generator_info(g)->max_length - LONG_PROMPT);
}

static void check_refused(TallowGenerator *g, TallowSequence sequence,
                          TallowGenerateOptions options, const char *message) {
  CHECK(tallow_generate(g, &sequence, 1, &options) == TALLOW_INVALID_ARGUMENT);
  CHECK(strstr(tallow_last_error(), message));
}

static void check_sources(const char *folder) {
  TallowGenerator *g = open_generator(folder);
  DLTensor longer = {(void *)ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, (int64_t[]){1, 5}};
  DLTensor strided = longer;
  strided.shape = (int64_t[]){1, 3};
  strided.strides = (int64_t[]){6, 2};
  TallowSequence two[] = {{{ids, 2}, .source = &longer},
                          {{ids, 1}, .source = &strided, (bool[]){true, false, true}}};
  TallowGenerateOptions options = {NEW_TOKENS};
  check_alone(g, two, &options);
  check_refused(g, pair[0], options, "no source");
  two[1].source_mask = (bool[]){false, false, false};
  check_refused(g, two[1], options, "all masked");
  longer.dtype.code = kDLFloat;
  check_refused(g, two[0], options, "is f64[1, 5], but must be i64[1, 5]");
  tallow_generator_free(g);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  TallowModule *module = NULL;
  CHECK(!tallow_module_open(argv[1], &module));
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(!pthread_create(&threads[i], NULL, sample, module));
  for (int i = 0; i < THREADS; i++)
    CHECK(!pthread_join(threads[i], NULL));
  tallow_module_free(module);

  TallowGenerator *g = open_generator(argv[1]);
  TallowGenerateOptions options;
  tallow_generator_defaults(g, &options);
  CHECK(options.end_tokens.count == 1 && options.end_tokens.ids[0] == 2 && !options.temperature);
  check_stopping(g);
  check_refused(g, (TallowSequence){0}, options, "prompt is empty");
  check_refused(g, pair[0], (TallowGenerateOptions){.top_p = 2}, "`top_p` is 2");
  check_refused(g, pair[0], (TallowGenerateOptions){.forced = {NULL, 1}}, "`forced`");
  CHECK(tallow_generate(g, pair, 3, NULL) == TALLOW_INVALID_ARGUMENT);
  tallow_generator_free(g);
  check_sources(argv[2]);
}
