// What a loaded module holds: code and constants, which never change, and which contexts share.
#ifndef TALLOW_RUNTIME_MODULE_MODULE_H
#define TALLOW_RUNTIME_MODULE_MODULE_H

#include "cpu/workspace.h"
#include "format/build.h"
#include "format/names.h"
#include "gpu/module.h"
#include "module/state.h"

#include "tallow/saving.h"

struct TallowModule {
  atomic_int users;     // its owner, each context but the default one, and each that shares it
  TallowModule *origin; // if not null, it owns the builds, the code and the constants
  Build *builds;        // all are kept, for saving
  int64_t build_count;
  const Build *running;
  char build_names[128]; // separated by commas
  void *handle;
  const TallowLibrary *library;
  const int64_t *const *deferrals; // see TALLOW_DEFERRALS_SYMBOL; it may be null
  GpuModule *gpu;                  // null for the CPU

  ConstantTable *tables; // one, except in ABI version 1, where each function has its own
  int64_t table_count;
  Interfaces interfaces;
  Mapping initial_state; // the memory of the first values, unless a file holds them
  TallowContext *default_context;
  Idle idle; // workspaces

  // Only a saved module has these.
  TallowCheckpoint *weights;
  ShortText weights_checksum; // until the file has been held against it, and else empty
};

static inline ConstantTable *table_of(const TallowModule *module, int64_t function) {
  return &module->tables[module->table_count > 1 ? function : 0];
}

static inline bool takes_gpu_tensors(const TallowModule *module) {
  return module->gpu && module->gpu->loaded.driver->takes_own_tensors;
}

// A module is made in these steps, and `tallow_module_free` follows a failure of any.
TallowStatus new_module(int64_t most_builds, TallowModule **module);
TallowStatus add_build_to(TallowModule *module, const char *path);
// Loads that build from `path`. A GPU's binaries lie beside `first_path`. The constants have no
// data yet, and the interfaces have yet to be read.
TallowStatus load_build(TallowModule *module, int64_t position, const char *path,
                        const char *first_path);
// Does all three for a lone shared object.
TallowStatus load_code(const char *path, TallowModule **module);
// Gives the module its default context or, after a failure, frees it and leaves null.
TallowStatus finish_module(TallowModule **module, TallowStatus status);

// Computes a table's constants or, for a GPU, copies its weights.
TallowStatus prepare_table(const TallowModule *module, ConstantTable *table,
                           const TallowWeight *weights, int64_t weight_count,
                           const TallowCallOptions *options);

// Holds the weights' file against `weights_checksum`, if there is one. `name` is for the error.
TallowStatus verify_weights(const TallowModule *module, const char *name);

#endif
