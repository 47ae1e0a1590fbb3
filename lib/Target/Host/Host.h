// The host's part of a module, for any target: its entry points, and the tables of the ABI.
#ifndef TALLOW_TARGET_HOST_HOST_H
#define TALLOW_TARGET_HOST_HOST_H

#include "Support/Map.h"

// The symbols of the functions that run between kernels start with this.
#define ENTRY_POINT_PREFIX "routine."

typedef struct {
  MlirOperation op;
  Map functions;    // by name
  Map data;         // the names of constants, by their bytes
  int global_count; // for `define_bytes`
  bool is_for_gpu;  // so tensors are on the device, as gpu_abi.h says
  LIST(char) device_literals;
} ModuleCode;

//===- Entry points, each the `run` of a TallowRoutine (Host.c) -------------------------------===//

// Takes memory from the runtime, or fails the call.
MlirValue allocate_block(Builder *b, MlirValue call, MlirValue bytes);

// How many of a function's arguments the caller gives. The rest are constants.
int input_count(MlirOperation function);
// For each of the rest, its position in the module's table.
Ints constant_positions(Builder *b, MlirOperation function);
// Returns the calls of kernels, in the order of their `launch_position`s.
Ops emit_host_function(Builder *b, ModuleCode *module, MlirOperation function, const char *symbol);

//===- Results that update a tensor (Updates.c) -----------------------------------------------===//

// The copy or the tensor.empty, at the function's top level, whose memory is returned at this
// position after updates in place. It is null if there is none.
MlirOperation copy_returned_at(MlirOperation function, int position);
// The position of the argument that is copied there, if nothing reads it afterwards; or else -1.
int overwritable_input(Builder *b, MlirOperation function, int position);
// The position of the argument that is returned as it is, and first at this position; or else -1.
int unchanged_input(MlirOperation function, int position);

//===- Constant records (Tables.c) ------------------------------------------------------------===//

typedef struct {
  const char *symbol; // null for a number
  int64_t number;
} Field;
typedef LIST(Field) Fields;

// Each gives the address of what it defines. A table with a name is exported.
Field define_table(Builder *b, ModuleCode *module, const char *name, Fields fields);
// Equal bytes are stored once.
Field define_data(Builder *b, ModuleCode *module, const void *bytes, size_t size);
Field define_text(Builder *b, ModuleCode *module, const char *text);

//===- The library (Library.c, Fingerprint.c, Notes.c) ----------------------------------------===//

Ops functions_to_compile(Builder *b, MlirOperation module); // its ops, which must all be functions
// Emits every public function, and the TallowLibrary that describes them.
void emit_library(Builder *b, ModuleCode *module);
// Exports, as TALLOW_FINGERPRINT_SYMBOL, the hash by which the runtime sees that builds for several
// CPUs can share one copy of the weights. `prepare` may be null.
void define_fingerprint(Builder *b, MlirOperation module, MlirOperation prepare, Ops functions);
// A TallowLaunchNote for each of these calls of kernels.
Field define_notes(Builder *b, ModuleCode *module, Ops calls);

#endif
