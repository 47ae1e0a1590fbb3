// The target-independent passes, in the order in which pipelines run them.
#ifndef TALLOW_TRANSFORMS_PASSES_H
#define TALLOW_TRANSFORMS_PASSES_H

#include "Support/Pass.h"

extern const PassInfo check_limits_pass;
extern const PassInfo widen_half_arithmetic_pass;
extern const PassInfo emulate_bf16_pass; // for targets that lack the type
extern const PassInfo lower_sparse_pass;
extern const PassInfo normalize_tensors_pass;
extern const PassInfo form_kernels_pass;
extern const PassInfo hoist_constants_pass;
extern const PassInfo plan_memory_pass;

#endif
