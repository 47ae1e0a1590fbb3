// Loads a shared object of generated code, prepares its constants, and calls its functions.
#include "routine.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { KEPT_WORKSPACES = 16 };

struct TallowModule {
  void *code;
  const TallowLibrary *library;
  TallowTensor **constants; // of each function
  _Atomic(Workspace *) idle[KEPT_WORKSPACES];
};

static TallowStatus out_of_memory(void) { return report(TALLOW_OUT_OF_MEMORY, "out of memory"); }

static TallowStatus find_weights(const TallowRoutine *prepare, const TallowWeight *weights,
                                 int64_t count, TallowTensor *inputs) {
  int64_t next = 0; // weights tend to come in order
  for (int64_t i = 0; i < prepare->input_count; i++) {
    int64_t tried = 0;
    for (; tried < count && strcmp(weights[next].name, prepare->inputs[i].name) != 0; tried++)
      next = (next + 1) % count;
    if (tried == count)
      return report(TALLOW_INVALID_ARGUMENT, "the weight '%s' is missing", prepare->inputs[i].name);
    inputs[i] = weights[next].tensor;
  }
  return TALLOW_OK;
}

static TallowStatus prepare_function(const TallowRoutine *prepare, const TallowWeight *weights,
                                     int64_t count, int threads, TallowTensor **constants) {
  if (!prepare->run)
    return TALLOW_OK;
  *constants = calloc((size_t)prepare->result_count + 1, sizeof(TallowTensor));
  TallowTensor *inputs = calloc((size_t)prepare->input_count + 1, sizeof(TallowTensor));
  Workspace *workspace = new_workspace();
  TallowStatus status = *constants && inputs && workspace
                            ? find_weights(prepare, weights, count, inputs)
                            : out_of_memory();
  if (!status)
    status =
        run_routine(workspace, prepare, NULL, inputs, *constants, &(TallowCallOptions){threads});
  free_workspace(workspace);
  free(inputs);
  return status;
}

static TallowStatus open_library(TallowModule *module, const char *path) {
  char *full_path = realpath(path, NULL); // or dlopen would search for a bare name
  module->code = dlopen(full_path ? full_path : path, RTLD_NOW | RTLD_LOCAL);
  free(full_path);
  if (!module->code)
    return report(TALLOW_INVALID_MODULE, "cannot load the module: %s", dlerror());
  const TallowLibrary *library = dlsym(module->code, TALLOW_LIBRARY_SYMBOL);
  if (!library)
    return report(TALLOW_INVALID_MODULE, "%s was not compiled by Tallow", path);
  if (library->abi_version != TALLOW_ABI_VERSION)
    return report(TALLOW_INVALID_MODULE, "%s has ABI version %lld, but this runtime has %d", path,
                  (long long)library->abi_version, TALLOW_ABI_VERSION);
  module->constants = (TallowTensor **)calloc((size_t)library->function_count + 1, sizeof(void *));
  if (!module->constants)
    return out_of_memory();
  module->library = library;
  return TALLOW_OK;
}

TallowStatus tallow_module_load(const char *path, const TallowWeight *weights, int64_t weight_count,
                                int threads, TallowModule **module) {
  *module = calloc(1, sizeof(TallowModule));
  if (!*module)
    return out_of_memory();
  TallowStatus status = open_library(*module, path);
  for (int64_t i = 0; !status && i < (*module)->library->function_count; i++)
    status = prepare_function(&(*module)->library->functions[i].prepare, weights, weight_count,
                              threads, &(*module)->constants[i]);
  if (status) {
    tallow_module_free(*module);
    *module = NULL;
  }
  return status;
}

void tallow_module_free(TallowModule *module) {
  if (!module)
    return;
  for (int64_t i = 0; module->library && i < module->library->function_count; i++) {
    TallowTensor *constants = module->constants[i];
    for (int64_t j = 0; constants && j < module->library->functions[i].prepare.result_count; j++)
      free(constants[j].data);
    free(constants);
  }
  free((void *)module->constants);
  for (int i = 0; i < KEPT_WORKSPACES; i++)
    free_workspace(module->idle[i]);
  if (module->code)
    dlclose(module->code);
  free(module);
}

const TallowLibrary *tallow_module_library(const TallowModule *module) { return module->library; }

TallowStatus tallow_module_call(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                int64_t input_count, TallowTensor *results,
                                const TallowCallOptions *options) {
  if (function < 0 || function >= module->library->function_count)
    return report(TALLOW_INVALID_ARGUMENT, "the module has no function %lld", (long long)function);
  const TallowFunction *callee = &module->library->functions[function];
  if (input_count != callee->main.input_count)
    return report(TALLOW_INVALID_ARGUMENT, "%s takes %lld inputs, but was given %lld", callee->name,
                  (long long)callee->main.input_count, (long long)input_count);

  Workspace *workspace = NULL;
  for (int i = 0; i < KEPT_WORKSPACES && !workspace; i++)
    workspace = atomic_exchange(&module->idle[i], NULL);
  workspace = workspace ? workspace : new_workspace();
  if (!workspace)
    return out_of_memory();
  TallowStatus status =
      run_routine(workspace, &callee->main, module->constants[function], inputs, results, options);
  for (int i = 0; i < KEPT_WORKSPACES && workspace; i++)
    workspace = atomic_exchange(&module->idle[i], workspace);
  free_workspace(workspace);
  return status;
}
