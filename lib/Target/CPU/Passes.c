// The CPU back end's passes, and the pipeline that ends in the LLVM dialect.
#include "Target/CPU/Passes.h"
#include "Transforms/DataTiling/Rules.h"

const PassInfo *const cpu_passes[] = {
    &alter_op_layout_pass, &pack_operands_pass, &outline_parallel_loops_pass, &codegen_pass,
    &split_routines_pass,  &expand_math_pass,   &lower_asserts_pass,          NULL};

static const char *const kernel_steps[] = {
    "tallow-normalize-pipeline",
    "tallow-alter-op-layout{}",
    "cse",
    "tallow-form-kernels",
    "tallow-hoist-constants",
    "tallow-plan-memory",
    "tallow-cpu-outline-loops",
    NULL,
};

static const PipelineInfo kernel_pipeline = {
    "tallow-cpu-kernels-pipeline", "From linalg on tensors to fused kernels and a memory plan",
    kernel_steps};

static const char *const llvm_steps[] = {
    "tallow-split-routines",
    "convert-complex-to-standard",
    "cse",
    "tallow-cpu-expand-math",
    "convert-math-to-funcs",
    "convert-scf-to-cf",
    "tallow-cpu-lower-asserts",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
    NULL,
};

static const PipelineInfo llvm_pipeline = {
    "tallow-llvm-pipeline",
    "Lower the code that any back end generates for the host to the LLVM dialect", llvm_steps};

static const char *const cpu_steps[] = {
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
    "tallow-cpu-kernels-pipeline{}",
    "tallow-cpu-codegen",
    "tallow-llvm-pipeline",
    NULL,
};

static const PipelineInfo cpu_pipeline = {
    "tallow-cpu-pipeline", "From the torch dialect, or linalg on tensors, to the LLVM dialect",
    cpu_steps};

const PipelineInfo *const cpu_pipelines[] = {&kernel_pipeline, &llvm_pipeline, &cpu_pipeline, NULL};
