// DLPack's versioned tensors are taken and given, by a module that gets its state when it loads.
// RUN: test-versioned %t
#include "Check.h"

#include "tallow/dlpack.h"

// It adds x to the state `sum`, writes the result to y, and returns x.
static const char PROGRAM[] =
    "func.func @f(%x: tensor<2xf32>, %y: tensor<2xf32>, %sum: tensor<2xf32>) -> tensor<2xf32> {\n"
    "  %next = arith.addf %sum, %x : tensor<2xf32>\n"
    "  return %next : tensor<2xf32>\n"
    "}\n";
static const char INTERFACES[] =
    "{\"f\": {\"inputs\": [{}, {\"update\": 0}, {\"state\": \"sum\", \"update\": 0}],"
    " \"outputs\": [{\"input\": 0}]}}";

static TallowModule *load(const char *path) {
  TallowProgram *program = tallow_program_create();
  CHECK(program && parse(program, PROGRAM) && tallow_program_run(program, CPU_PIPELINE));
  CHECK(tallow_program_write_shared_object(program, "host", path));
  tallow_program_free(program);
  TallowWeight state = {"sun", {(float[]){10, 20}, TALLOW_F32, 1, {2}}};
  TallowLoadOptions options = {.interfaces = INTERFACES, .state = &state, .state_count = 1};
  TallowModule *module = NULL;
  CHECK(tallow_module_load_with(path, NULL, 0, &options, &module) && !module);
  CHECK(strstr(tallow_last_error(), "the state 'sum' is missing"));
  state.name = "sum";
  CHECK(!tallow_module_load_with(path, NULL, 0, &options, &module));
  return module;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  TallowModule *module = load(argv[1]);
  TallowContext *context = tallow_module_context(module);
  float written[2] = {0};
  DLManagedTensorVersioned x = {
      .version = {1, 3},
      .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {(float[]){1, 2}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}}};
  DLManagedTensorVersioned y = x;
  y.dl_tensor.data = written;
  DLManagedTensorVersioned *inputs[] = {&x, &y};
  DLManagedTensorVersioned *output = &x;

  CHECK(tallow_context_invoke_versioned(context, 0, inputs, 2, &output, NULL) && !output);
  CHECK(strstr(tallow_last_error(), "input 1 is written to, but it is read-only"));
  y.flags = 0;
  y.version.major = 2;
  CHECK(tallow_context_invoke_versioned(context, 0, inputs, 2, &output, NULL) && !output);
  CHECK(strstr(tallow_last_error(), "input 1 is of DLPack 2.3") && !written[0]);

  y.version.major = 1;
  CHECK(!tallow_context_invoke_versioned(context, 0, inputs, 2, &output, NULL));
  tallow_module_free(module);
  CHECK(written[0] == 11 && written[1] == 22);
  CHECK(output->version.major == 1 && !output->flags && output->dl_tensor.strides[0] == 1);
  CHECK(((float *)output->dl_tensor.data)[1] == 2);
  output->deleter(output);
  return EXIT_SUCCESS;
}
