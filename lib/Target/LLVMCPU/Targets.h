// What the code generator knows about each kind of CPU.
#ifndef TALLOW_TARGET_LLVMCPU_TARGETS_H
#define TALLOW_TARGET_LLVMCPU_TARGETS_H

#include "Support/Builder.h"

// On a module: the name of the target that its tiles were chosen for.
#define HINT_TARGET "tallow.target"

typedef struct {
  const char *name;
  const char *feature; // as LLVM lists it for a CPU of this kind
  int vector_bytes;
  int accumulators; // vector registers that a tile may fill with totals
  int tile_vectors; // in each row of a tile
} Target;

// A row of the table by its name, in any letter case, or the one for this CPU by "host".
const Target *find_target(Builder *b, const char *name);
const Target *target_of(Builder *b, MlirOperation module);

#endif
