// The passes that take the torch dialect to upstream dialects. Each is one walk with its own goal.
#include "Conversion/Decompose/Decomposition.h"
#include "Conversion/Driver/Driver.h"
#include "Support/Pass.h"

// The pass's state is its goal.
static void convert(Builder *b, MlirOperation root) {
  convert_functions(b, root, *(const Goal *)b->state);
}

const PassInfo *const conversion_passes[] = {
    &(const PassInfo){"convert-torch-to-linalg",
                      .summary = "Convert torch ops on tensors to linalg", .apply = convert,
                      .state = &(Goal){.stages = TO_LINALG}},
    &(const PassInfo){"convert-torch-to-arith",
                      .summary = "Convert torch constants and scalar ops to arith",
                      .apply = convert, .state = &(Goal){.stages = TO_ARITH}},
    &(const PassInfo){
        "convert-torch-to-tensor",
        .summary = "Convert torch ops that read a tensor's sizes or its one element to tensor",
        .apply = convert, .state = &(Goal){.stages = TO_TENSOR}},
    &(const PassInfo){"convert-torch-to-scf", .summary = "Convert torch control flow to scf",
                      .apply = convert, .state = &(Goal){.stages = TO_SCF}},
    &(const PassInfo){"torch-func-backend-type-conversion",
                      .summary = "Give functions, calls and returns builtin types",
                      .apply = convert, .state = &(Goal){.signatures = true}, .needs_module = true},
    &(const PassInfo){"torch-finalizing-backend-type-conversion",
                      .summary = "Remove the torch_c casts, and report each torch op that remains",
                      .apply = convert, .state = &(Goal){.signatures = true, .complete = true}},
    &(const PassInfo){"convert-torch-to-upstream",
                      .summary = "Do every conversion in one walk, which keeps equal sizes tied",
                      .apply = convert,
                      .state = &(Goal){.stages = ALL_STAGES, .signatures = true, .complete = true},
                      .needs_module = true},
    &(const PassInfo){"torch-refine-types", .summary = "Fill in unknown ranks, sizes and dtypes",
                      .apply = refine_types},
    &(const PassInfo){
        "torch-decompose-complex-ops", .summary = "Rewrite complex torch ops as simpler ones",
        .run = decompose_complex_ops,
        .options = {{"legal-ops", "The ops to keep, as in aten.silu,aten.softmax.int", ""}}},
    NULL,
};

static const char *const simplification[] = {
    "tallow-check-limits",
    "inline",
    "torch-refine-types",
    "canonicalize",
    "$decompose-complex-ops? torch-decompose-complex-ops{legal-ops=$backend-legal-ops}",
    "canonicalize",
    "cse",
    NULL};
static const char decomposition_options[] = "backend-legal-ops decompose-complex-ops extra-library";

const PipelineInfo *const conversion_pipelines[] = {
    &(const PipelineInfo){
        "torch-backend-to-linalg-on-tensors-backend-pipeline",
        .summary = "Convert the torch dialect to linalg on tensors",
        .steps = (const char *const[]){"tallow-check-limits", "convert-torch-to-upstream", NULL},
        .ignored_options = "allow-non-finites"},
    &(const PipelineInfo){"torchdynamo-export-to-torch-backend-pipeline",
                          .summary = "Inline exported torch IR, fill in its types and decompose it",
                          .steps = simplification, .ignored_options = "extra-library"},
    &(const PipelineInfo){"torch-function-to-torch-backend-pipeline",
                          .summary =
                              "Inline torch functions, fill in their types and decompose them",
                          .steps = simplification, .ignored_options = "extra-library"},
    &(const PipelineInfo){"torch-shape-refinement-pipeline",
                          .summary = "Fill in unknown ranks, sizes and dtypes",
                          .steps = (const char *const[]){"torch-refine-types", NULL},
                          .ignored_options = decomposition_options},
    NULL,
};
