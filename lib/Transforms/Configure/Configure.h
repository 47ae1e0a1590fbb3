// Gives every kernel a complete config (see Config.h) that its target can emit.
#ifndef TALLOW_TRANSFORMS_CONFIGURE_CONFIGURE_H
#define TALLOW_TRANSFORMS_CONFIGURE_CONFIGURE_H

#include "Analysis/Kernels.h"
#include "Target/Description/Chips.h"
#include "Target/Description/Cpus.h"

// Keys that the IR has already are kept, or refused if they cannot be honoured. The others get
// defaults. Each code generator starts with this, so its emitters can trust what they read.
void configure_for_cpu(Builder *b, MlirOperation module, const CpuTarget *cpu);
void configure_for_gpu(Builder *b, MlirOperation module, const Chip *chip);

// What a GPU's kernel has in common with those that one tuned config should suit: its kind, its
// types and roughly its sizes. Null if it has no config to tune.
const char *kernel_class(Builder *b, MlirOperation kernel, const Chip *chip);

// An `attempt` that reports nothing.
bool attempt_quietly(Builder *b, void (*step)(Builder *b, void *data), void *data);

#endif
