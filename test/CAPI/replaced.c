// Code whose file replaces that of a module that is still loaded is not taken for the old code.
// RUN: test-replaced %t
#include "Check.h"

enum { MODULES = 3 };

int main(int argc, char **argv) {
  CHECK(argc == 2);
  TallowModule *modules[MODULES];
  for (int i = 0; i < MODULES; i++) {
    char text[256];
    (void)snprintf(text, sizeof text,
                   "func.func @f() -> tensor<i32> {\n"
                   "  %%number = arith.constant dense<%d> : tensor<i32>\n"
                   "  return %%number : tensor<i32>\n"
                   "}\n",
                   i);
    modules[i] = compile_text(text, argv[1], 0);
  }
  for (int i = 0; i < MODULES; i++) {
    DLManagedTensor *output = NULL;
    CHECK(!tallow_module_invoke(modules[i], 0, NULL, 0, &output, NULL));
    CHECK(*(int32_t *)output->dl_tensor.data == i);
    output->deleter(output);
    tallow_module_free(modules[i]);
  }
  return EXIT_SUCCESS;
}
