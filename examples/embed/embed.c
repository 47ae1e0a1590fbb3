// Compiles torch IR, gives it a weight, and calls it, all in one process.
//
//   embed CODE.so [cpu|vulkan|cuda]
//
// The compiled code goes to the file CODE.so, and is loaded from there.
#include <tallow/compiler.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// relu(x @ w), for any number of rows.
static const char SOURCE[] =
    "!rows = !torch.vtensor<[?,2],f32>\n"
    "!square = !torch.vtensor<[2,2],f32>\n"
    "func.func @layer(%x: !rows) -> !rows {\n"
    "  %w = torch.vtensor.literal(dense_resource<w> : tensor<2x2xf32>) : !square\n"
    "  %product = torch.aten.mm %x, %w : !rows, !square -> !rows\n"
    "  %y = torch.aten.relu %product : !rows -> !rows\n"
    "  return %y : !rows\n"
    "}\n";

static bool compile(const char *pipeline, const char *path) {
  TallowProgram *program = tallow_program_create();
  bool compiled = program && tallow_program_parse(program, SOURCE, strlen(SOURCE)) &&
                  tallow_program_run(program, pipeline) &&
                  tallow_program_write_shared_object(program, "host", path);
  (void)fputs(program ? tallow_program_diagnostics(program) : "out of memory\n", stderr);
  tallow_program_free(program);
  return compiled;
}

static TallowStatus call(TallowModule *module) {
  float x[3][2] = {{1, 2}, {3, 4}, {-5, 6}};
  DLTensor input = {.data = x,
                    .device = {kDLCPU, 0},
                    .ndim = 2,
                    .dtype = {kDLFloat, 32, 1},
                    .shape = (int64_t[]){3, 2}};
  DLManagedTensor *output = NULL;
  TallowStatus status = tallow_module_invoke(module, 0, &input, 1, &output, NULL);
  if (status != TALLOW_OK)
    return status;
  const float *y = output->dl_tensor.data;
  for (int64_t row = 0; row < output->dl_tensor.shape[0]; row++)
    printf("%g %g\n", y[2 * row], y[2 * row + 1]);
  output->deleter(output);
  return TALLOW_OK;
}

static bool run(const char *path) {
  float w[2][2] = {{1, -1}, {10, 0.5F}};
  TallowWeight weight = {"w", {w, TALLOW_F32, 2, {2, 2}}};
  TallowModule *module = NULL;
  bool succeeded = !tallow_module_load(path, &weight, 1, 0, &module) && !call(module);
  if (!succeeded)
    (void)fprintf(stderr, "%s\n", tallow_last_error());
  tallow_module_free(module);
  return succeeded;
}

int main(int argc, char **argv) {
  const char *pipeline = tallow_target_pipeline(argc == 3 ? argv[2] : "cpu");
  if (argc < 2 || argc > 3 || !pipeline) {
    (void)fputs("usage: embed CODE.so [cpu|vulkan|cuda]\n", stderr);
    return EXIT_FAILURE;
  }
  return compile(pipeline, argv[1]) && run(argv[1]) ? EXIT_SUCCESS : EXIT_FAILURE;
}
