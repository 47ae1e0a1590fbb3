// The pipelines that carry torch-mlir's names, and take its options.
#include "Support/Pass.h"

#include <stddef.h>

// One walk gives all the types, and infinities are left to the conversion to linalg.
static const char unused_options[] = "extra-library max-iterations allow-non-finites";

static const PipelineInfo to_own_linalg = {
    "tallow-torch-to-linalg-pipeline",
    .summary = "Convert the torch dialect to linalg on tensors, for Tallow's own back ends",
    .steps = (const char *const[]){"tallow-check-limits", "torch-prepare-conversion",
                                   "convert-torch-to-upstream{}", NULL}};

static const PipelineInfo to_linalg = {
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
    .summary = "Convert the torch dialect to linalg on tensors, with named ops, for any stack",
    .steps = (const char *const[]){"tallow-torch-to-linalg-pipeline{}", "tallow-specialize-linalg",
                                   "tallow-prepare-loops-for-iree", NULL}};

static const char *const export_steps[] = {
    "tallow-check-limits",
    "inline",
    "torch-maximize-value-semantics",
    "$shape-dtype-refine? torch-refine-types",
    "torch-recompose-complex-ops",
    "canonicalize",
    "$decompose-complex-ops? torch-decompose-complex-ops{legal-ops=$backend-legal-ops}",
    "canonicalize",
    "cse",
    NULL,
};

static const PipelineInfo from_export = {
    "torchdynamo-export-to-torch-backend-pipeline",
    .summary = "Inline exported torch IR, fill in its types and decompose it",
    .steps = export_steps, .ignored_options = unused_options};

static const PipelineInfo simplification = {
    "torch-simplification-pipeline",
    .summary = "Simplify and decompose torch IR, and refine what its public functions return",
    .steps = (const char *const[]){"torchdynamo-export-to-torch-backend-pipeline{}",
                                   "torch-refine-public-return", "canonicalize", NULL}};

static const PipelineInfo from_function = {
    "torch-function-to-torch-backend-pipeline",
    .summary = "Give torch functions value semantics and flat signatures, and simplify them",
    .steps = (const char *const[]){"tallow-check-limits", "torch-adjust-calling-conventions",
                                   "torch-functionalize", "torch-simplification-pipeline{}", NULL}};

static const char simplify_for_contract[] =
    "torch-function-to-torch-backend-pipeline{decompose-complex-ops=$decompose "
    "backend-legal-ops=$backend-legal-ops shape-dtype-refine=$shape-dtype-refine}";

static const PipelineInfo to_contract = {
    "torch-lower-to-backend-contract",
    .summary = "Simplify torch functions, and check that they meet the backend contract",
    .steps = (const char *const[]){simplify_for_contract,
                                   "torch-verify-backend-contract-no-decompositions", NULL},
    .ignored_options = "extra-library max-iterations"};

static const PipelineInfo shape_refinement = {
    "torch-shape-refinement-pipeline", .summary = "Fill in unknown ranks, sizes and dtypes",
    .steps = (const char *const[]){"torch-refine-types", NULL},
    .ignored_options = "backend-legal-ops decompose-complex-ops shape-dtype-refine extra-library "
                       "max-iterations allow-non-finites"};

const PipelineInfo *const conversion_pipelines[] = {
    &to_linalg,     &to_own_linalg, &from_export,      &simplification,
    &from_function, &to_contract,   &shape_refinement, NULL};
