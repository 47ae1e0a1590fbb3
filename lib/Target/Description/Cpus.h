// What the code generator knows about each kind of CPU.
#ifndef TALLOW_TARGET_DESCRIPTION_CPUS_H
#define TALLOW_TARGET_DESCRIPTION_CPUS_H

#include "Support/Builder.h"

enum { K_UNROLL = 4 }; // of the microkernel's innermost loop

typedef struct {
  const char *name;     // as triples and manifests have it
  const char *baseline; // LLVM's name for a CPU without extensions
  uint16_t elf_machine;
} Architecture;

typedef struct {
  const char *name;
  const Architecture *architecture;
  // All that code may use, so that a saved module runs on every CPU of this kind. They have LLVM's
  // names, which runtime/cpu/features.c knows too, and commas between them.
  const char *features;
  int vector_bytes;
  int registers;    // for vectors
  int accumulators; // how many of them a default tile fills
  int tile_vectors; // in each row of such a tile
  int prefetch;     // the bytes ahead that a microkernel fetches from the second-level cache; or 0
  bool only_adds_dots; // to the next row: instructions that only integer matmuls use
} CpuTarget;

// What machine code is made for.
typedef struct {
  const CpuTarget *target;
  const char *triple;
  const char *tuning; // LLVM's name for the CPU that instructions are scheduled for; or null
} Cpu;

// `name` is a row of the table, "host", or LLVM's name for a CPU, which gives the best row that the
// CPU can run. Either may be null or empty, and then follows from the other. Letter case is free.
Cpu find_cpu(Builder *b, const char *name, const char *triple);
// The target of this name, as `find_cpu` takes it. An empty name gives the module's target, or else
// the host's. The choice is recorded in the module.
const CpuTarget *select_cpu_target(Builder *b, MlirOperation module, const char *name);

const CpuTarget *without_dots(const CpuTarget *target); // the row that it adds them to
bool has_features(Builder *b, const CpuTarget *target, const char *features); // with commas
// The features as LLVM takes them: "+avx2,+fma".
const char *enabled_features(Builder *b, const CpuTarget *target);

#endif
