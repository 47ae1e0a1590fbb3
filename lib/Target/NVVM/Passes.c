// The NVVM back end's passes, and the pipeline that ends in PTX and the host code that launches it.
#include "Support/Pass.h"

#include <stddef.h>

extern const PassInfo nvvm_codegen_pass, nvvm_expand_math_pass, emit_ptx_pass;

const PassInfo *const nvvm_passes[] = {&nvvm_codegen_pass, &nvvm_expand_math_pass, &emit_ptx_pass,
                                       NULL};

static const char *const codegen_steps[] = {
    "tallow-configure-kernels{target=cuda ...}",
    "tallow-nvvm-codegen",
    "tallow-nvvm-expand-math",
    "gpu.module(convert-complex-to-standard,cse,convert-scf-to-cf)",
    "gpu.module(convert-gpu-to-nvvm,convert-math-to-llvm,reconcile-unrealized-casts)",
    "tallow-nvvm-emit-ptx",
    "tallow-llvm-pipeline",
    NULL,
};

static const PipelineInfo codegen_pipeline = {
    "tallow-nvvm-codegen-pipeline",
    .summary = "From kernels and a memory plan to PTX and host code in the LLVM dialect",
    .steps = codegen_steps};

static const PipelineInfo pipeline = {
    "tallow-nvvm-pipeline",
    .summary =
        "From the torch dialect, or linalg on tensors, to PTX and host code in the LLVM dialect",
    .steps = (const char *const[]){"tallow-torch-to-linalg-pipeline", "tallow-gpu-kernels-pipeline",
                                   "tallow-nvvm-codegen-pipeline{}", NULL}};

const PipelineInfo *const nvvm_pipelines[] = {&codegen_pipeline, &pipeline, NULL};
