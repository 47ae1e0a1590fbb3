// The passes that take the code which any back end generates for the host to the LLVM dialect.
#include "Support/Pass.h"

#include <stddef.h>

extern const PassInfo split_routines_pass, expand_math_pass, lower_asserts_pass;

const PassInfo *const llvm_passes[] = {&split_routines_pass, &expand_math_pass, &lower_asserts_pass,
                                       NULL};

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
    .summary = "Lower the code that any back end generates for the host to the LLVM dialect",
    .steps = llvm_steps};

const PipelineInfo *const llvm_pipelines[] = {&llvm_pipeline, NULL};
