// The passes of the SPIR-V back end. Passes.c lists them.
#ifndef TALLOW_TARGET_SPIRV_PASSES_H
#define TALLOW_TARGET_SPIRV_PASSES_H

#include "Support/Pass.h"

extern const PassInfo spirv_codegen_pass, spirv_expand_math_pass, convert_to_spirv_pass;

#endif
