// The CPU back end's passes, and the pipelines that end in the LLVM dialect.
#include "Support/Pass.h"

#include <stddef.h>

extern const PassInfo outline_parallel_loops_pass, codegen_pass;

const PassInfo *const cpu_passes[] = {&outline_parallel_loops_pass, &codegen_pass, NULL};

static const char *const kernel_steps[] = {
    "tallow-normalize-pipeline",
    "tallow-data-tiling{}",
    "cse",
    "tallow-update-in-place",
    "tallow-form-kernels{store-stages=true}",
    "tallow-merge-kernels",
    "tallow-hoist-constants",
    "tallow-plan-memory",
    "tallow-cpu-outline-loops",
    "tallow-elide-barriers",
    "tallow-configure-kernels",
    NULL,
};

static const PipelineInfo kernel_pipeline = {
    "tallow-cpu-kernels-pipeline",
    .summary = "From linalg on tensors to configured kernels and a memory plan",
    .steps = kernel_steps};

static const PipelineInfo codegen_pipeline = {
    "tallow-cpu-codegen-pipeline", .summary = "From kernels and a memory plan to the LLVM dialect",
    .steps = (const char *const[]){"convert-complex-to-standard", "tallow-cpu-codegen",
                                   "tallow-llvm-pipeline", NULL}};

static const PipelineInfo cpu_pipeline = {
    "tallow-cpu-pipeline",
    .summary = "From the torch dialect, or linalg on tensors, to the LLVM dialect",
    .steps =
        (const char *const[]){"tallow-torch-to-linalg-pipeline", "tallow-cpu-kernels-pipeline{}",
                              "tallow-cpu-codegen-pipeline", NULL}};

const PipelineInfo *const cpu_pipelines[] = {&kernel_pipeline, &codegen_pipeline, &cpu_pipeline,
                                             NULL};
