// The passes that take linalg on tensors to planned kernels, for any target.
#include "Transforms/Passes.h"

const PassInfo *const transform_passes[] = {
    &check_limits_pass,    &widen_half_arithmetic_pass, &emulate_bf16_pass,
    &lower_sparse_pass,    &normalize_tensors_pass,     &form_kernels_pass,
    &hoist_constants_pass, &plan_memory_pass,           NULL};

static const char *const normalize_steps[] = {
    "inline{default-pipeline=cse}",
    "symbol-dce",
    "convert-elementwise-to-linalg",
    "linalg-generalize-named-ops",
    "lower-affine",
    "tallow-widen-half-arithmetic",
    "tallow-lower-sparse",
    "tallow-normalize-tensors",
    "cse",
    NULL,
};

static const PipelineInfo normalize_pipeline = {
    "tallow-normalize-pipeline",
    "Bring linalg on tensors into the form that every back end starts from", normalize_steps};

const PipelineInfo *const transform_pipelines[] = {&normalize_pipeline, NULL};
