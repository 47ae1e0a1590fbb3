// The SPIR-V back end's passes, and the pipeline that ends in binaries for Vulkan and the host code
// that launches them.
#include "Support/Pass.h"

#include <stddef.h>

extern const PassInfo spirv_codegen_pass, spirv_expand_math_pass, spirv_emulate_f64_pass,
    convert_to_spirv_pass, spirv_specialize_matrices_pass;

const PassInfo *const spirv_passes[] = {
    &spirv_codegen_pass,    &spirv_expand_math_pass,         &spirv_emulate_f64_pass,
    &convert_to_spirv_pass, &spirv_specialize_matrices_pass, NULL};

static const char *const codegen_steps[] = {
    "tallow-configure-kernels{target=vulkan}",
    "tallow-spirv-codegen",
    "gpu.module(convert-complex-to-standard)",
    "tallow-spirv-expand-math",
    "gpu.module(arith-expand,cse)",
    "tallow-spirv-emulate-f64",
    "gpu.module(cse)",
    "tallow-convert-to-spirv",
    "gpu-module-to-binary",
    "tallow-spirv-specialize-matrices",
    "tallow-llvm-pipeline",
    NULL,
};

static const PipelineInfo codegen_pipeline = {
    "tallow-spirv-codegen-pipeline",
    .summary = "From kernels and a memory plan to SPIR-V and host code in the LLVM dialect",
    .steps = codegen_steps};

static const PipelineInfo pipeline = {
    "tallow-spirv-pipeline",
    .summary =
        "From the torch dialect, or linalg on tensors, to SPIR-V and host code in the LLVM dialect",
    .steps =
        (const char *const[]){"tallow-torch-to-linalg-pipeline", "tallow-gpu-kernels-pipeline{}",
                              "tallow-spirv-codegen-pipeline", NULL}};

const PipelineInfo *const spirv_pipelines[] = {&codegen_pipeline, &pipeline, NULL};
