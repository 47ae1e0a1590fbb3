// The passes that take linalg on tensors to planned kernels, for any target.
#include "Transforms/Passes.h"

const PassInfo *const transform_passes[] = {
    &widen_half_arithmetic_pass, &emulate_bf16_pass,    &lower_sparse_pass, &normalize_tensors_pass,
    &form_kernels_pass,          &hoist_constants_pass, &plan_memory_pass,  NULL};
