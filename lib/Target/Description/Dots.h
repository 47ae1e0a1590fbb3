// The CPU instructions that multiply quads of bytes and add them to lanes of 32 bits.
#ifndef TALLOW_TARGET_DESCRIPTION_DOTS_H
#define TALLOW_TARGET_DESCRIPTION_DOTS_H

#include "Dialect/Tallow/Config.h"
#include "Target/Description/Cpus.h"

typedef enum {
  AS_WRITTEN,     // the contraction's own body, in plain arithmetic
  MIXED_QUADS,    // sum += four products of an unsigned and a signed byte
  SIGNED_QUADS,   // the same with two signed bytes
  PAIRS_OF_BYTES, // two products of an unsigned and a signed byte, summed in 16 bits that saturate
  PAIRS_OF_WORDS, // two products of 16-bit integers, summed in 32 bits
} DotForm;

typedef struct {
  MatmulInstruction instruction;
  const char *needs; // a feature of the CPU; or null
  int vector_bytes;
  DotForm form;
  const char *intrinsic;
  int spare_registers; // that it takes from a tile's accumulators
} Dot;

// The row for this instruction, or if that is 0 the best row, that is exact where two neighbouring
// products add up to at most `greatest` in magnitude. Null if the target has no such row.
const Dot *find_dot(Builder *b, const CpuTarget *target, int instruction, int64_t greatest);
const Dot *dot_with_intrinsic(const char *name); // or null
// How many results of PAIRS_OF_BYTES are sure to add up within 16 bits.
int pairs_that_fit(int64_t greatest);

#endif
