// Loads a shared object of generated code, prepares its constants, and calls its functions.
#include "module/module.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "cpu/features.h"
#include "gpu/module.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

//===- Loading --------------------------------------------------------------------------------===//

json_t *split_at_commas(const char *text) {
  json_t *items = json_array();
  for (size_t length = 0; *text; text += length + (text[length] == ',')) {
    length = strcspn(text, ",");
    if (json_array_append_new(items, json_stringn(text, length))) {
      json_decref(items);
      return NULL;
    }
  }
  return items;
}

static TallowStatus open_library(TallowModule *module, const char *path) {
  module->device = &cpu_device;
  TallowStatus status = map_file(path, &module->code);
  if (status)
    return status;
  char *full_path = realpath(path, NULL); // or dlopen would search for a bare name
  if (!full_path)
    return file_error("read", path);
  delay_forks(); // a child would find the loader's lists half changed
  module->handle = dlopen(full_path, RTLD_NOW | RTLD_LOCAL);
  allow_forks();
  free(full_path);
  if (!module->handle)
    return report(TALLOW_INVALID_MODULE, "cannot load the module: %s", dlerror());
  const TallowLibrary *library = dlsym(module->handle, TALLOW_LIBRARY_SYMBOL);
  const char *features = dlsym(module->handle, TALLOW_FEATURES_SYMBOL);
  if (!library || !features)
    return report(TALLOW_INVALID_MODULE, "%s was not compiled by Tallow", path);
  if (library->abi_version != TALLOW_ABI_VERSION)
    return report(TALLOW_INVALID_MODULE, "%s has ABI version %lld, but this runtime has %d", path,
                  (long long)library->abi_version, TALLOW_ABI_VERSION);
  module->functions = new_array(library->function_count, sizeof(Function));
  module->cpu_features = split_at_commas(features);
  if (!module->functions || !module->cpu_features)
    return out_of_memory();
  module->library = library;
  status = require_cpu_features(module->cpu_features, "the code");
  const TallowGpuLibrary *gpu_library = dlsym(module->handle, TALLOW_GPU_LIBRARY_SYMBOL);
  return status || !gpu_library ? status : load_gpu_code(module, gpu_library, path);
}

static TallowStatus begin_function(TallowModule *module, int64_t position, json_t *interfaces) {
  Function *f = &module->functions[position];
  const TallowFunction *code = f->code = &module->library->functions[position];
  const TallowPort *ports = module->offload ? code->prepare.inputs : code->prepare.results;
  f->constant_count = module->offload ? code->prepare.input_count : code->prepare.result_count;
  f->constants = new_array(f->constant_count, sizeof(TallowTensor));
  f->state = new_array(code->main.input_count, sizeof(State));
  if (!f->constants || !f->state)
    return out_of_memory();
  for (int64_t i = 0; i < f->constant_count; i++)
    f->constants[i] = tensor_for(&ports[i]);
  return read_interface(code, json_object_get(interfaces, code->name), &f->interface);
}

TallowStatus load_code(const char *path, json_t *interfaces, TallowModule **module) {
  TallowModule *m = *module = calloc(1, sizeof(TallowModule));
  TallowStatus status = m ? open_library(m, path) : out_of_memory();
  for (int64_t i = 0; !status && i < m->library->function_count; i++)
    status = begin_function(m, i, interfaces);
  return status;
}

TallowStatus bind_weights(const TallowPort *ports, int64_t port_count, const TallowWeight *weights,
                          int64_t weight_count, TallowTensor *tensors) {
  TallowStatus status = TALLOW_OK;
  int64_t next = 0; // weights tend to come in order
  for (int64_t i = 0; i < port_count && !status; i++) {
    int64_t tried = 0;
    for (; tried < weight_count && strcmp(weights[next].name, ports[i].name) != 0; tried++)
      next = (next + 1) % weight_count;
    if (tried == weight_count)
      return report(TALLOW_INVALID_ARGUMENT, "the weight '%s' is missing", ports[i].name);
    tensors[i] = weights[next].tensor;
    if (tensors[i].dtype == TALLOW_U8 && ports[i].dtype == TALLOW_I8) // linalg has no signs
      tensors[i].dtype = TALLOW_I8;
    status = check_tensor(&ports[i], &tensors[i], WEIGHT);
  }
  return status;
}

static TallowStatus copy_weights(Function *f, const TallowTensor *weights,
                                 const TallowCallOptions *options) {
  for (int64_t i = 0; i < f->constant_count; i++) {
    int64_t bytes = count_bytes(&weights[i]);
    if (!result_memory(options, i, &f->constants[i], bytes))
      return out_of_memory();
    if (bytes)
      memcpy(f->constants[i].data, weights[i].data, (size_t)bytes);
  }
  return TALLOW_OK;
}

TallowStatus prepare_function(const TallowModule *module, Function *function,
                              const TallowWeight *weights, int64_t weight_count,
                              const TallowCallOptions *options) {
  const TallowRoutine *prepare = &function->code->prepare;
  if (!prepare->run)
    return TALLOW_OK;
  TallowTensor *inputs = new_array(prepare->input_count, sizeof(TallowTensor));
  Workspace *workspace = new_workspace();
  TallowStatus status = inputs && workspace ? bind_weights(prepare->inputs, prepare->input_count,
                                                           weights, weight_count, inputs)
                                            : out_of_memory();
  if (!status)
    status = module->offload
                 ? copy_weights(function, inputs, options)
                 : run_routine(workspace, prepare, NULL, inputs, function->constants, options);
  free_workspace(workspace);
  free(inputs);
  return status;
}

TallowStatus set_state(Function *function, int64_t position, const TallowTensor *value) {
  const Binding *binding = &function->interface.bindings[position];
  State *state = &function->state[position];
  TallowView view = dense_view(value);
  TallowStatus status = clone_view(&view, &state->tensor);
  bool can_swap = function->interface.readers[binding->update] == 1;
  for (int dim = 0; dim < value->rank; dim++)
    can_swap &= binding->order[dim] == dim;
  if (status || !can_swap)
    return status;
  bool is_in_place = function->code->main.results[binding->update].overwrites == position;
  state->spare = is_in_place ? state->tensor.data : allocate_aligned(count_bytes(value));
  return state->spare ? TALLOW_OK : out_of_memory();
}

// Zero for a dynamic shape.
static int64_t aligned_bytes(const TallowTensor *tensor) {
  int64_t bytes = count_bytes(tensor);
  return bytes < 0 || bytes > INT64_MAX / 2 ? 0 : (bytes / TALLOW_ALIGNMENT + 1) * TALLOW_ALIGNMENT;
}

// One block holds all constants of static shape, so that small ones get large pages too.
static TallowStatus place_constants(Function *f) {
  int64_t total = 0;
  for (int64_t i = 0; i < f->constant_count; i++)
    if (__builtin_add_overflow(total, aligned_bytes(&f->constants[i]), &total))
      return out_of_memory();
  f->block = (Mapping){allocate_aligned(total), total};
  if (!f->block.data)
    return out_of_memory();
  char *next = f->block.data;
  for (int64_t i = 0; i < f->constant_count; next += aligned_bytes(&f->constants[i++]))
    f->constants[i].data = aligned_bytes(&f->constants[i]) ? next : NULL;
  return TALLOW_OK;
}

TallowStatus tallow_module_load(const char *path, const TallowWeight *weights, int64_t weight_count,
                                int threads, TallowModule **module) {
  TallowStatus status = load_code(path, NULL, module);
  for (int64_t i = 0; !status && i < (*module)->library->function_count; i++) {
    Function *f = &(*module)->functions[i];
    status = place_constants(f);
    if (!status)
      status = prepare_function(*module, f, weights, weight_count, &(TallowCallOptions){threads});
  }
  if (status) {
    tallow_module_free(*module);
    *module = NULL;
  }
  return status;
}

static void free_function(Function *f, bool owns_constants) {
  for (int64_t i = 0; owns_constants && f->constants && i < f->constant_count; i++)
    if ((uintptr_t)f->constants[i].data - (uintptr_t)f->block.data >= (uintptr_t)f->block.bytes)
      free(f->constants[i].data);
  free(f->block.data);
  for (int64_t i = 0; f->state && i < f->code->main.input_count; i++) {
    if (f->state[i].spare != f->state[i].tensor.data)
      free(f->state[i].spare);
    free(f->state[i].tensor.data);
  }
  free(f->constants);
  free(f->state);
  free_interface(&f->interface);
}

void tallow_module_free(TallowModule *module) {
  if (!module)
    return;
  free_gpu_code(module);
  for (int64_t i = 0; module->library && i < module->library->function_count; i++)
    free_function(&module->functions[i], !module->weights);
  free(module->functions);
  for (int i = 0; i < KEPT_WORKSPACES; i++)
    free_workspace(module->idle[i]);
  tallow_checkpoint_free(module->weights);
  json_decref(module->cpu_features);
  free(module->interfaces);
  unmap(module->code);
  delay_forks();
  if (module->handle)
    dlclose(module->handle);
  allow_forks();
  free(module);
}

//===- Questions ------------------------------------------------------------------------------===//

const TallowLibrary *tallow_module_library(const TallowModule *module) { return module->library; }

const char *tallow_module_target(const TallowModule *module) { return module->device->name; }

const char *tallow_module_interfaces(const TallowModule *module) {
  return module->interfaces ? module->interfaces : "{}";
}

const TallowSignature *tallow_module_signature(const TallowModule *module, int64_t function) {
  if (function >= 0 && function < module->library->function_count)
    return &module->functions[function].interface.signature;
  report(TALLOW_INVALID_ARGUMENT, "the module has no function %lld", (long long)function);
  return NULL;
}

TallowStatus tallow_module_find(const TallowModule *module, const char *name, int64_t *function) {
  const TallowLibrary *library = module->library;
  for (*function = 0; *function < library->function_count; ++*function)
    if (name ? strcmp(library->functions[*function].name, name) == 0 : library->function_count == 1)
      return TALLOW_OK;
  if (name)
    report(TALLOW_INVALID_ARGUMENT, "the module has no function '%s'; it has", name);
  else
    report(TALLOW_INVALID_ARGUMENT, "a function must be named; the module has");
  for (int64_t i = 0; i < library->function_count; i++)
    report(TALLOW_INVALID_ARGUMENT, "%s%s '%s'", tallow_last_error(), i ? "," : "",
           library->functions[i].name);
  return report(TALLOW_INVALID_ARGUMENT, "%s%s", tallow_last_error(),
                library->function_count ? "" : " none");
}

//===- Calls ----------------------------------------------------------------------------------===//

static void update_state(State *state, const Binding *binding, TallowTensor *result) {
  if (state->spare) {
    state->spare = state->tensor.data;
    state->tensor.data = result->data;
  } else {
    TallowView target = dense_view(&state->tensor);
    write_update(binding, &target, result);
  }
}

static TallowStatus run_with_state(Workspace *workspace, Function *f, const TallowTensor *given,
                                   TallowTensor *results, const TallowCallOptions *options) {
  const TallowRoutine *main = &f->code->main;
  const Binding *bindings = f->interface.bindings;
  TallowTensor *inputs = new_array(main->input_count, sizeof *inputs);
  if (!inputs)
    return out_of_memory();
  acquire_lock(&f->state_lock);
  for (int64_t i = 0; i < main->input_count; i++) {
    inputs[i] = bindings[i].is_state ? f->state[i].tensor : given[i];
    if (f->state[i].spare)
      results[bindings[i].update].data = f->state[i].spare;
  }
  TallowStatus status = run_routine(workspace, main, f->constants, inputs, results, options);
  delay_forks(); // so that a child has all of the new values, or none
  for (int64_t i = 0; i < main->input_count; i++) {
    if (!status && bindings[i].is_state)
      update_state(&f->state[i], &bindings[i], &results[bindings[i].update]);
    if (f->state[i].spare)
      results[bindings[i].update].data = NULL;
  }
  allow_forks();
  release_lock(&f->state_lock);
  free(inputs);
  return status;
}

static TallowStatus call_on_cpu(TallowModule *module, Function *f, const TallowTensor *inputs,
                                TallowTensor *results, const TallowCallOptions *options) {
  Workspace *workspace = NULL;
  for (int i = 0; i < KEPT_WORKSPACES && !workspace; i++)
    workspace = atomic_exchange(&module->idle[i], NULL);
  workspace = workspace ? workspace : new_workspace();
  if (!workspace)
    return out_of_memory();
  TallowStatus status =
      f->interface.has_state
          ? run_with_state(workspace, f, inputs, results, options)
          : run_routine(workspace, &f->code->main, f->constants, inputs, results, options);
  for (int i = 0; i < KEPT_WORKSPACES && workspace; i++)
    workspace = atomic_exchange(&module->idle[i], workspace);
  free_workspace(workspace);
  return status;
}

const Device cpu_device = {"cpu", call_on_cpu};

TallowStatus tallow_module_start(TallowModule *module, const TallowCallOptions *options,
                                 const char **device_name) {
  TallowStatus status =
      module->offload ? start_gpu(module, options ? options : &(TallowCallOptions){0}) : TALLOW_OK;
  if (!status && device_name)
    *device_name = module->offload ? module->offload->loaded.info.name : "the CPU";
  return status;
}

TallowStatus tallow_module_call(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                int64_t input_count, TallowTensor *results,
                                const TallowCallOptions *options) {
  if (!tallow_module_signature(module, function))
    return TALLOW_INVALID_ARGUMENT;
  Function *f = &module->functions[function];
  if (input_count != f->code->main.input_count)
    return report(TALLOW_INVALID_ARGUMENT, "%s takes %lld inputs, but was given %lld",
                  f->code->name, (long long)f->code->main.input_count, (long long)input_count);
  if (options && options->on_device && !module->device->takes_own_tensors)
    return report(TALLOW_INVALID_ARGUMENT, "a %s module takes only tensors on the CPU",
                  module->device->name);
  if (options && options->on_device && !options->allocate_result)
    return report(TALLOW_INVALID_ARGUMENT, "`on_device` needs `allocate_result`");
  return module->device->call(module, f, inputs, results,
                              options ? options : &(TallowCallOptions){0});
}
