// What a loaded module holds.
#ifndef TALLOW_RUNTIME_MODULE_H
#define TALLOW_RUNTIME_MODULE_H

#include "base/fork.h"
#include "cpu/workspace.h"
#include "format/names.h"
#include "format/safetensors.h"
#include "gpu/driver.h"
#include "module/interface.h"

#include <stdatomic.h>

enum { KEPT_WORKSPACES = 16 };

// The value of an input that the module keeps between calls.
typedef struct {
  TallowTensor tensor;
  // If not null, a call writes the next value here, and then the two change places. It is the
  // tensor's own memory if the code can update that in place.
  void *spare;
} State;

typedef struct Function {
  const TallowFunction *code;
  Interface interface;
  // What a saved module stores: the results of `prepare` or, if that runs on a GPU, its inputs.
  int64_t constant_count;
  TallowTensor *constants;
  Mapping block; // the memory of those with static shapes, unless a file holds them
  State *state;  // for each input port
  Lock state_lock;
} Function;

typedef struct Offload Offload;

struct TallowModule {
  const Device *device;
  Offload *offload; // null for the CPU
  void *handle;
  Mapping code; // the file itself, for saving
  const TallowLibrary *library;
  json_t *cpu_features;
  Function *functions;
  // Only a saved module has these. Its constants lie in the file, and any other owns its own.
  TallowCheckpoint *weights;
  ShortText weights_checksum; // until the file has been held against it, and else empty
  char *interfaces;
  _Atomic(Workspace *) idle[KEPT_WORKSPACES];
};

// An array of strings, or null if memory runs out.
json_t *split_at_commas(const char *text);

// Gives a module whose constants and state have no data yet. `interfaces` may be null.
// `tallow_module_free` follows a failure too.
TallowStatus load_code(const char *path, json_t *interfaces, TallowModule **module);

// Holds the weights' file against `weights_checksum`, if there is one. `name` is for the error.
TallowStatus verify_weights(const TallowModule *module, const char *name);

// Finds a tensor for each port by its name, and checks it.
TallowStatus bind_weights(const TallowPort *ports, int64_t port_count, const TallowWeight *weights,
                          int64_t weight_count, TallowTensor *tensors);
// Computes a function's constants or, for a GPU, copies its weights.
TallowStatus prepare_function(const TallowModule *module, Function *function,
                              const TallowWeight *weights, int64_t weight_count,
                              const TallowCallOptions *options);
// Gives the state at this input port a copy of `value`.
TallowStatus set_state(Function *function, int64_t position, const TallowTensor *value);

#endif
