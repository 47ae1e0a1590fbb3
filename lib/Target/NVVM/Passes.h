// The passes of the NVVM back end.
#ifndef TALLOW_TARGET_NVVM_PASSES_H
#define TALLOW_TARGET_NVVM_PASSES_H

#include "Support/Pass.h"

extern const PassInfo nvvm_codegen_pass, nvvm_expand_math_pass, emit_ptx_pass;

#endif
