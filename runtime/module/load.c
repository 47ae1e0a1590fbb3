// Loads a shared object of generated code, prepares its constants, and answers questions about it.
#include "base/memory.h"
#include "base/tensor.h"
#include "cpu/features.h"
#include "module/context.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

//===- Code -----------------------------------------------------------------------------------===//

TallowStatus new_module(int64_t most_builds, TallowModule **module) {
  TallowModule *m = *module = calloc(1, sizeof *m);
  if (!m)
    return out_of_memory();
  m->users = 1;
  m->builds = new_array(most_builds, sizeof *m->builds);
  return m->builds ? TALLOW_OK : out_of_memory();
}

TallowStatus add_build_to(TallowModule *module, const char *path) {
  Build *build = &module->builds[module->build_count++];
  TallowStatus status = read_build(path, build);
  size_t length = strlen(module->build_names);
  if (!status)
    (void)snprintf(module->build_names + length, sizeof module->build_names - length, "%s%s",
                   length ? "," : "", build->name);
  return status;
}

// The loader takes a path that it knows for the library that it has, though the file may have been
// replaced. So it is then given a path that spells the bits of the file's inode, with "/" and "/.".
static void *open_current_file(const char *full_path) {
  void *known = dlopen(full_path, RTLD_NOW | RTLD_NOLOAD);
  if (known)
    dlclose(known);
  char spelling[2 * 64 + PATH_MAX];
  char *end = spelling;
  struct stat about;
  for (ino_t bits = known && !stat(full_path, &about) ? about.st_ino : 0; bits; bits /= 2)
    end = stpcpy(end, bits % 2 ? "/." : "/");
  stpcpy(end, full_path);
  return dlopen(spelling, RTLD_NOW | RTLD_LOCAL);
}

static TallowStatus open_library(TallowModule *module, const char *path) {
  char *full_path = realpath(path, NULL); // or dlopen would search for a bare name
  if (!full_path)
    return file_error("read", path);
  delay_forks(); // a child would find the loader's lists half changed
  module->handle = open_current_file(full_path);
  allow_forks();
  free(full_path);
  if (!module->handle)
    return report(TALLOW_INVALID_MODULE, "cannot load the module: %s", dlerror());
  const TallowLibrary *library = module->library = dlsym(module->handle, TALLOW_LIBRARY_SYMBOL);
  if (!library)
    return report(TALLOW_INVALID_MODULE, "%s was not compiled by Tallow", path);
  module->deferrals = (const int64_t *const *)dlsym(module->handle, TALLOW_DEFERRALS_SYMBOL);
  if (library->abi_version < 1 || library->abi_version > TALLOW_ABI_VERSION)
    return report(TALLOW_INVALID_MODULE, "%s has ABI version %lld, but this runtime has %d", path,
                  (long long)library->abi_version, TALLOW_ABI_VERSION);
  return TALLOW_OK;
}

static TallowStatus declare_constants(TallowModule *module) {
  const TallowLibrary *library = module->library;
  int64_t count = library->abi_version == 1 ? library->function_count : library->function_count > 0;
  module->tables = new_array(count, sizeof *module->tables);
  if (!module->tables)
    return out_of_memory();
  for (; module->table_count < count; module->table_count++) {
    ConstantTable *table = &module->tables[module->table_count];
    const TallowRoutine *prepare = table->prepare =
        &library->functions[module->table_count].prepare;
    table->count = module->gpu ? prepare->input_count : prepare->result_count;
    table->stored = new_array(table->count, sizeof *table->stored);
    if (!table->stored)
      return out_of_memory();
    for (int64_t i = 0; i < table->count; i++)
      table->stored[i] = tensor_for(module->gpu ? &prepare->inputs[i] : &prepare->results[i]);
  }
  if (module->gpu) {
    module->gpu->tables = module->tables;
    module->gpu->table_count = count;
  }
  return TALLOW_OK;
}

TallowStatus load_build(TallowModule *module, int64_t position, const char *path,
                        const char *first_path) {
  module->running = &module->builds[position];
  TallowStatus status = require_cpu_features(module->running->features, "the code");
  if (!status)
    status = open_library(module, path);
  const TallowGpuLibrary *gpu = status ? NULL : dlsym(module->handle, TALLOW_GPU_LIBRARY_SYMBOL);
  if (gpu)
    status = load_gpu_module(gpu, first_path, &module->gpu);
  return status ? status : declare_constants(module);
}

TallowStatus load_code(const char *path, TallowModule **module) {
  TallowStatus status = new_module(1, module);
  if (!status)
    status = add_build_to(*module, path);
  return status ? status : load_build(*module, 0, path, path);
}

//===- Constants and state --------------------------------------------------------------------===//

static TallowStatus copy_weights(ConstantTable *table, const TallowTensor *weights,
                                 const TallowCallOptions *options) {
  for (int64_t i = 0; i < table->count; i++) {
    int64_t bytes = count_bytes(&weights[i]);
    if (!result_memory(options, i, &table->stored[i], bytes))
      return out_of_memory();
    if (bytes)
      memcpy(table->stored[i].data, weights[i].data, (size_t)bytes);
  }
  return TALLOW_OK;
}

TallowStatus prepare_table(const TallowModule *module, ConstantTable *table,
                           const TallowWeight *weights, int64_t weight_count,
                           const TallowCallOptions *options) {
  const TallowRoutine *prepare = table->prepare;
  if (!prepare->run)
    return TALLOW_OK;
  TallowTensor *inputs = new_array(prepare->input_count, sizeof(TallowTensor));
  Workspace *workspace = new_workspace();
  TallowStatus status = inputs && workspace ? bind_by_name(prepare->inputs, prepare->input_count,
                                                           weights, weight_count, WEIGHT, inputs)
                                            : out_of_memory();
  if (!status)
    status = module->gpu
                 ? copy_weights(table, inputs, options)
                 : run_on_cpu(workspace, prepare, NULL, NULL, inputs, table->stored, options);
  free_workspace(workspace);
  free(inputs);
  return status;
}

// One mapping holds all of a table's constants, so that small ones get large pages too.
static TallowStatus place_constants(ConstantTable *table) {
  int64_t bytes = 0;
  for (int64_t i = 0; i < table->count; i++)
    if (!add_room(&bytes, &table->stored[i]))
      return out_of_memory();
  TallowStatus status = map_zeros(bytes, &table->memory);
  prefer_huge_pages(table->memory);
  bytes = 0;
  for (int64_t i = 0; i < table->count && !status; add_room(&bytes, &table->stored[i++]))
    table->stored[i].data = table->memory.data + bytes;
  return status;
}

// Tied weights come under several names, and would otherwise stay in memory once for each.
static TallowStatus share_equal_constants(ConstantTable *table) {
  int64_t *firsts = find_first_equals(table->stored, table->count);
  if (!firsts)
    return out_of_memory();
  for (int64_t i = 0; i < table->count; i++) {
    TallowTensor *constant = &table->stored[i];
    if (firsts[i] != i && count_bytes(constant) >= HUGE_PAGE) // a smaller hole would split a page
      fill_sparsely((Mapping){constant->data, count_bytes(constant)}, NULL);
    constant->data = table->stored[firsts[i]].data;
  }
  free(firsts);
  return TALLOW_OK;
}

// The variables point at the caller's tensors until now.
static TallowStatus keep_initial_state(TallowModule *module) {
  Variable *first = module->interfaces.variables;
  Variable *end = first + module->interfaces.state_count;
  int64_t bytes = 0;
  for (Variable *v = first; v != end; v++)
    if (!add_room(&bytes, &v->initial))
      return out_of_memory();
  TallowStatus status = map_zeros(bytes, &module->initial_state);
  bytes = 0;
  for (Variable *v = first; v != end && !status; add_room(&bytes, &v++->initial)) {
    Mapping kept = {module->initial_state.data + bytes, count_bytes(&v->initial)};
    const void *given = v->initial.data;
    v->initial.data = given && !is_zero(given, kept.bytes) ? kept.data : NULL;
    if (v->initial.data)
      fill_sparsely(kept, given);
  }
  return status;
}

static TallowStatus fill_module(TallowModule *module, const TallowWeight *weights,
                                int64_t weight_count, const TallowLoadOptions *options) {
  TallowStatus status = parse_interfaces(module->library, options->interfaces, options->state,
                                         options->state_count, &module->interfaces);
  for (int64_t i = 0; i < module->table_count && !status; i++) {
    ConstantTable *table = &module->tables[i];
    status = place_constants(table);
    if (!status)
      status = prepare_table(module, table, weights, weight_count,
                             &(TallowCallOptions){options->threads});
    if (!status)
      status = share_equal_constants(table);
  }
  return status ? status : keep_initial_state(module);
}

//===- The module's life ----------------------------------------------------------------------===//

TallowStatus finish_module(TallowModule **module, TallowStatus status) {
  if (!status)
    status = tallow_context_create(*module, &(*module)->default_context);
  if (!status) {
    (*module)->users--; // the module owns that context, and not the other way round
    return TALLOW_OK;
  }
  tallow_module_free(*module);
  *module = NULL;
  return status;
}

TallowStatus tallow_module_load_sized(const char *path, const TallowWeight *weights,
                                      int64_t weight_count, const TallowLoadOptions *options,
                                      TallowModule **module, size_t options_bytes) {
  *module = NULL;
  TallowLoadOptions own;
  TallowStatus status = copy_options(&own, sizeof own, options, options_bytes);
  if (!status)
    status = load_code(path, module);
  return finish_module(module, status ? status : fill_module(*module, weights, weight_count, &own));
}

TallowStatus tallow_module_load(const char *path, const TallowWeight *weights, int64_t weight_count,
                                int threads, TallowModule **module) {
  return tallow_module_load_with(path, weights, weight_count, &(TallowLoadOptions){threads},
                                 module);
}

TallowStatus tallow_module_share_sized(TallowModule *origin, const TallowLoadOptions *options,
                                       TallowModule **module, size_t options_bytes) {
  *module = NULL;
  TallowLoadOptions own;
  TallowStatus status = copy_options(&own, sizeof own, options, options_bytes);
  if (status)
    return status;
  TallowModule *m = *module = malloc(sizeof *m);
  if (!m)
    return out_of_memory();
  origin->users++;
  *m = (TallowModule){.users = 1,
                      .origin = origin,
                      .builds = origin->builds,
                      .build_count = origin->build_count,
                      .running = origin->running,
                      .library = origin->library,
                      .deferrals = origin->deferrals,
                      .gpu = origin->gpu,
                      .tables = origin->tables,
                      .table_count = origin->table_count,
                      .weights = origin->weights,
                      .weights_checksum = origin->weights_checksum};
  memcpy(m->build_names, origin->build_names, sizeof m->build_names);
  status = parse_interfaces(m->library, own.interfaces, own.state, own.state_count, &m->interfaces);
  return finish_module(module, status ? status : keep_initial_state(m));
}

static void free_code_and_constants(TallowModule *module) {
  free_gpu_module(module->gpu);
  for (int64_t i = 0; i < module->table_count; i++) {
    unmap(module->tables[i].memory);
    free(module->tables[i].stored);
  }
  free(module->tables);
  tallow_checkpoint_free(module->weights);
  for (int64_t i = 0; i < module->build_count; i++)
    free_build(&module->builds[i]);
  free(module->builds);
  delay_forks();
  if (module->handle)
    dlclose(module->handle);
  allow_forks();
}

void tallow_module_free(TallowModule *module) {
  if (!module || --module->users)
    return;
  destroy_context(module->default_context);
  free_interfaces(&module->interfaces);
  unmap(module->initial_state);
  for (Workspace *workspace; (workspace = take_idle(&module->idle));)
    free_workspace(workspace);
  if (module->origin)
    tallow_module_free(module->origin);
  else
    free_code_and_constants(module);
  free(module);
}

//===- Questions ------------------------------------------------------------------------------===//

const TallowLibrary *tallow_module_library(const TallowModule *module) { return module->library; }

const char *tallow_module_target(const TallowModule *module) {
  return module->gpu ? module->gpu->loaded.driver->name : "cpu";
}

const char *tallow_module_cpu(const TallowModule *module) { return module->running->name; }

const char *tallow_module_cpus(const TallowModule *module) { return module->build_names; }

const char *tallow_module_interfaces(const TallowModule *module) { return module->interfaces.text; }

const TallowSignature *tallow_module_signature(const TallowModule *module, int64_t function) {
  if (function >= 0 && function < module->library->function_count)
    return &module->interfaces.functions[function].signature;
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
