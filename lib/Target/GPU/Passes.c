// The part of a GPU's pipeline that comes before the target's own.
#include "Support/Pass.h"

#include <stddef.h>

extern const PassInfo replace_sorts_pass, choose_kernels_pass, outline_loops_pass;

const PassInfo *const gpu_passes[] = {&replace_sorts_pass, &choose_kernels_pass,
                                      &outline_loops_pass, NULL};

static const char *const kernel_steps[] = {
    "tallow-normalize-pipeline",
    "tallow-data-tiling{target=gpu}",
    "cse",
    "tallow-gpu-replace-sorts",
    "tallow-gpu-choose-kernels{}",
    "tallow-update-in-place",
    "tallow-form-kernels{half-storage=narrow}",
    "tallow-merge-kernels",
    "tallow-hoist-constants",
    "tallow-plan-memory",
    "tallow-gpu-outline-loops",
    NULL,
};

static const PipelineInfo kernel_pipeline = {
    "tallow-gpu-kernels-pipeline",
    .summary = "From linalg on tensors to a GPU's fused kernels and a memory plan",
    .steps = kernel_steps};

const PipelineInfo *const gpu_pipelines[] = {&kernel_pipeline, NULL};
