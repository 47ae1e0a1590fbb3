// What the C tests share: a check, and a small program to compile and call.
#ifndef TALLOW_TEST_CAPI_CHECK_H
#define TALLOW_TEST_CAPI_CHECK_H

#include "tallow/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check_at(condition, #condition, __FILE__, __LINE__)

static inline void check_at(bool holds, const char *condition, const char *file, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
  abort();
}

#define CPU_PIPELINE "builtin.module(tallow-cpu-pipeline)"

// Takes a vector of any length, and gives each element times their sum times the weight "w".
#define SCALING_PROGRAM                                                                            \
  "!vector = !torch.vtensor<[?],f32>\n"                                                            \
  "!scalar = !torch.vtensor<[],f32>\n"                                                             \
  "func.func @f(%x: !vector) -> !vector {\n"                                                       \
  "  %none = torch.constant.none\n"                                                                \
  "  %w = torch.vtensor.literal(dense_resource<w> : tensor<f32>) : !scalar\n"                      \
  "  %sum = torch.aten.sum %x, %none : !vector, !torch.none -> !scalar\n"                          \
  "  %scale = torch.aten.mul.Tensor %sum, %w : !scalar, !scalar -> !scalar\n"                      \
  "  %y = torch.aten.mul.Tensor %x, %scale : !vector, !scalar -> !vector\n"                        \
  "  return %y : !vector\n"                                                                        \
  "}\n"

static inline bool parse(TallowProgram *program, const char *text) {
  return tallow_program_parse(program, text, strlen(text));
}

static inline bool reports(TallowProgram *program, const char *message) {
  return strstr(tallow_program_diagnostics(program), message) != NULL;
}

// The code passes through a file at `path`.
static inline TallowModule *compile_text(const char *text, const char *path, float weight) {
  TallowProgram *program = tallow_program_create();
  CHECK(program && parse(program, text) && tallow_program_run(program, CPU_PIPELINE));
  CHECK(tallow_program_write_shared_object(program, "host", path));
  tallow_program_free(program);
  TallowModule *module = NULL;
  CHECK(!tallow_module_load(path, &(TallowWeight){"w", {&weight, TALLOW_F32}}, 1, 1, &module));
  CHECK(!unlink(path));
  return module;
}

static inline TallowModule *compile_scaling(const char *path, float weight) {
  return compile_text(SCALING_PROGRAM, path, weight);
}

// Calls the module with `length` ones, and checks its answer.
static inline void call_scaling(TallowModule *module, float weight, int64_t length, int threads) {
  float *ones = malloc((size_t)length * sizeof *ones);
  for (int64_t i = 0; i < length; i++)
    ones[i] = 1;
  DLTensor input = {ones, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &length};
  DLManagedTensor *output = NULL;
  CHECK(!tallow_module_invoke(module, 0, &input, 1, &output, &(TallowCallOptions){threads}));
  CHECK(output->dl_tensor.shape[0] == length);
  for (int64_t i = 0; i < length; i++)
    CHECK(((const float *)output->dl_tensor.data)[i] == weight * (float)length);
  output->deleter(output);
  free(ones);
}

#endif
