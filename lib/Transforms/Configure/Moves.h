// The steps that a tuner may take from a CPU kernel's config. None changes the order of a sum.
#ifndef TALLOW_TRANSFORMS_CONFIGURE_MOVES_H
#define TALLOW_TRANSFORMS_CONFIGURE_MOVES_H

#include "Transforms/Configure/Configure.h"

extern const int move_count;

// Whether any move applies to the kernel.
bool is_tunable(Builder *b, MlirOperation kernel);

// Changes `config` to another that the kernel can have, or spoils it and gives false. Rules that
// refuse it report why, so the caller may want to silence diagnostics.
bool make_move(Builder *b, MlirOperation kernel, const CpuTarget *cpu, int move, Config *config);

#endif
