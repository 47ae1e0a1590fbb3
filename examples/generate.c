// Continues a prompt with a saved generator, and prints each token's id as soon as it has it.
//
//   cc examples/generate.c -Iinclude -Lbuild/lib -lTallowRuntime -Wl,-rpath,$PWD/build/lib
//   ./a.out FOLDER NEW_TOKENS ID...
#include <tallow/generate.h>

#include <stdio.h>
#include <stdlib.h>

// It stops once nobody reads the output.
static TallowNextStep print_token(void *file, const TallowTokenEvent *event) {
  bool is_written = fprintf(file, "%lld\n", (long long)event->token) > 0 && fflush(file) == 0;
  return is_written ? TALLOW_GO_ON : TALLOW_END_BATCH;
}

static TallowStatus generate(TallowModule *module, TallowTokens prompt, int64_t new_tokens) {
  TallowGenerator *generator = NULL;
  TallowStatus status = tallow_generator_create(module, &generator);
  if (status)
    return status;
  TallowGenerateOptions options;
  tallow_generator_defaults(generator, &options); // the model's end tokens and its sampling
  options.max_new_tokens = new_tokens;
  options.on_token = print_token;
  options.user = stdout;
  options.tokens_only = true;
  status = tallow_generate(generator, &(TallowSequence){prompt, .seed = 1}, 1, &options);
  tallow_generator_free(generator);
  return status;
}

int main(int argc, char **argv) {
  int64_t *ids = argc > 3 ? calloc((size_t)argc, sizeof *ids) : NULL;
  if (!ids) {
    (void)fprintf(stderr, "usage: %s FOLDER NEW_TOKENS ID...\n", argv[0]);
    return 2;
  }
  for (int i = 3; i < argc; i++)
    ids[i - 3] = strtoll(argv[i], NULL, 10);
  TallowModule *module = NULL;
  TallowStatus status = tallow_module_open(argv[1], &module);
  if (!status)
    status = generate(module, (TallowTokens){ids, argc - 3}, strtoll(argv[2], NULL, 10));
  if (status)
    (void)fprintf(stderr, "%s\n", tallow_last_error());
  tallow_module_free(module);
  free(ids);
  return status != TALLOW_OK;
}
