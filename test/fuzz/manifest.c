// A manifest, beside the code and weights of the frozen modules, is refused with a reason, or gives
// a module that can be called as its signature says.
#include "Fuzz.h"
#include "base/system.h"
#include "base/tensor.h"
#include "format/checksum.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { DYNAMIC_SIZE = 3, CALLS = 2 };

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc;
  (void)argv;
  glob_t found;
  check(!glob(FROZEN_MODULES "/*format-*/tallow-*", 0, NULL, &found), "there are frozen modules");
  for (size_t i = 0; i < found.gl_pathc; i++) {
    Mapping file;
    check(!map_file(found.gl_pathv[i], &file), "a frozen module can be read");
    write_scratch(strrchr(found.gl_pathv[i], '/') + 1, file.data, (size_t)file.bytes);
    unmap(file);
  }
  globfree(&found);
  return 0;
}

static TallowView zeros_for(const TallowPort *port) {
  TallowTensor tensor = tensor_for(port);
  for (int dim = 0; dim < tensor.rank; dim++)
    if (tensor.sizes[dim] == TALLOW_DYNAMIC)
      tensor.sizes[dim] = DYNAMIC_SIZE;
  tensor.data = new_array(count_bytes(&tensor), 1);
  return dense_view(&tensor);
}

static void call(TallowModule *module, int64_t function) {
  const TallowSignature *signature = tallow_module_signature(module, function);
  TallowView *views = new_array(signature->input_count, sizeof *views);
  DLTensor *inputs = new_array(signature->input_count, sizeof *inputs);
  DLManagedTensor **outputs =
      (DLManagedTensor **)new_array(signature->output_count, sizeof(void *));
  for (int64_t i = 0; i < signature->input_count; i++) {
    views[i] = zeros_for(&signature->inputs[i]);
    inputs[i] = to_dlpack(&views[i]);
  }
  TallowStatus status = tallow_module_invoke(module, function, inputs, signature->input_count,
                                             outputs, &(TallowCallOptions){.threads = 1});
  check(status != TALLOW_INVALID_ARGUMENT, "the signature says what a function takes");
  for (int64_t i = 0; !status && i < signature->output_count; i++) {
    check(outputs[i]->dl_tensor.ndim == signature->outputs[i].rank, "and what it gives");
    check(outputs[i]->dl_tensor.data, "each output has its elements");
    outputs[i]->deleter(outputs[i]);
  }
  for (int64_t i = 0; i < signature->input_count; i++)
    free(views[i].tensor.data);
  free((void *)outputs);
  free(inputs);
  free(views);
}

// Any change to a manifest with a checksum would otherwise be refused at once.
static void write_manifest(const uint8_t *data, size_t size) {
  static const char END[] = "\"checksum\":\"" BLANK_CHECKSUM "\"\n}";
  char *text = memcpy(new_array((int64_t)size, 1), data, size);
  if (size >= strlen(END) && strncmp(text + size - strlen(END), END, strlen("\"checksum\"")) == 0)
    seal_manifest((Mapping){text, (int64_t)size});
  write_scratch("manifest.json", text, size);
  free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  write_manifest(data, size);
  TallowModule *module = NULL;
  if (tallow_module_open(scratch_path(""), &module)) {
    check(!module && *tallow_last_error(), "a refusal has a reason");
    return 0;
  }
  // Calling a GPU's module would load its driver, which is slow and has leaks of its own.
  bool is_for_cpu = strcmp(tallow_module_target(module), "cpu") == 0;
  TallowContext *clone = NULL;
  check(!tallow_context_clone(tallow_module_context(module), &clone), "its state can be copied");
  tallow_context_free(clone);
  for (int64_t i = 0; is_for_cpu && i < CALLS * tallow_module_library(module)->function_count; i++)
    call(module, i / CALLS);
  tallow_module_free(module);
  return 0;
}
