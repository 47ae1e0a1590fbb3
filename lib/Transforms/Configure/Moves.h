// The steps that a tuner may take from a kernel's config.
#ifndef TALLOW_TRANSFORMS_CONFIGURE_MOVES_H
#define TALLOW_TRANSFORMS_CONFIGURE_MOVES_H

#include "Transforms/Configure/Configure.h"

typedef struct {
  const CpuTarget *cpu; // one of these two is null
  const Chip *chip;
  bool reorders_sums; // without it, no move changes a bit of a result
} MoveRules;

typedef struct {
  int count;
  bool (*is_tunable)(Builder *b, MlirOperation kernel); // whether any move may apply to it
  // Changes `config` to another that the kernel can have, or spoils it and gives false.
  bool (*make)(Builder *b, MlirOperation kernel, const MoveRules *rules, int move, Config *config);
} MoveTable;

extern const MoveTable cpu_moves, gpu_moves;

#endif
