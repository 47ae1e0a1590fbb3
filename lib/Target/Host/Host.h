// Turns a planned function into an entry point: the `run` of a TallowRoutine.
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

// Takes memory from the runtime, or fails the call.
MlirValue allocate_block(Builder *b, MlirValue call, MlirValue bytes);

// How many of a function's arguments the caller gives. The rest are constants.
int input_count(MlirOperation function);
// For each of the rest, its position in the module's table.
Ints constant_positions(Builder *b, MlirOperation function);
// Returns the calls of kernels, in the order of their `launch_position`s.
Ops emit_host_function(Builder *b, ModuleCode *module, MlirOperation function, const char *symbol);

// The ops of a module, which must all be functions. In Library.c.
Ops functions_to_compile(Builder *b, MlirOperation module);
// Emits every public function, and the TallowLibrary that describes them. In Library.c.
void emit_library(Builder *b, ModuleCode *module);

#endif
