// The passes that prepare kernels for any GPU. Passes.c lists them.
#ifndef TALLOW_TARGET_GPU_PASSES_H
#define TALLOW_TARGET_GPU_PASSES_H

#include "Support/Pass.h"

extern const PassInfo replace_sorts_pass, choose_kernels_pass, outline_loops_pass;

#endif
