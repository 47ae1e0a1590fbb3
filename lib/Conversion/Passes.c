// The passes that take the torch dialect to upstream dialects. Each is one walk with its own goal.
#include "Conversion/Driver/Driver.h"
#include "Support/Pass.h"

static void to_linalg(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){TO_LINALG});
}

static void to_arith(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){TO_ARITH});
}

static void to_tensor(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){TO_TENSOR});
}

static void to_scf(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){TO_SCF});
}

static void signatures(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){.signatures = true});
}

static void finalize(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){.signatures = true, .complete = true});
}

static void to_upstream(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  convert_functions(b, root, (Goal){ALL_STAGES, .signatures = true, .complete = true});
}

static void refine(Builder *b, MlirOperation root, const char *const *options) {
  (void)options;
  refine_types(b, root);
}

const PassInfo *const conversion_passes[] = {
    &(const PassInfo){"convert-torch-to-linalg", "Convert torch ops on tensors to linalg",
                      to_linalg},
    &(const PassInfo){"convert-torch-to-arith", "Convert torch constants and scalar ops to arith",
                      to_arith},
    &(const PassInfo){"convert-torch-to-tensor",
                      "Convert torch ops that read a tensor's sizes or its one element to tensor",
                      to_tensor},
    &(const PassInfo){"convert-torch-to-scf", "Convert torch control flow to scf", to_scf},
    &(const PassInfo){"torch-func-backend-type-conversion",
                      "Give functions, calls and returns builtin types", signatures,
                      .needs_module = true},
    &(const PassInfo){"torch-finalizing-backend-type-conversion",
                      "Remove the torch_c casts, and report each torch op that remains", finalize},
    &(const PassInfo){"convert-torch-to-upstream",
                      "Do every conversion in one walk, which keeps equal sizes tied", to_upstream,
                      .needs_module = true},
    &(const PassInfo){"torch-refine-types", "Fill in unknown ranks, sizes and dtypes", refine},
    NULL,
};

// torch-mlir's pipelines of these names also decompose ops. Here composite ops lower directly.
static const char *const simplification[] = {"tallow-check-limits", "inline", "torch-refine-types",
                                             "canonicalize",        "cse",    NULL};
static const char decomposition_options[] = "backend-legal-ops decompose-complex-ops extra-library";

const PipelineInfo *const conversion_pipelines[] = {
    &(const PipelineInfo){
        "torch-backend-to-linalg-on-tensors-backend-pipeline",
        "Convert the torch dialect to linalg on tensors",
        (const char *const[]){"tallow-check-limits", "convert-torch-to-upstream", NULL},
        .ignored_options = "allow-non-finites"},
    &(const PipelineInfo){"torchdynamo-export-to-torch-backend-pipeline",
                          "Inline exported torch IR, fill in its types and simplify it",
                          simplification, decomposition_options},
    &(const PipelineInfo){"torch-function-to-torch-backend-pipeline",
                          "Inline torch functions, fill in their types and simplify them",
                          simplification, decomposition_options},
    &(const PipelineInfo){"torch-shape-refinement-pipeline",
                          "Fill in unknown ranks, sizes and dtypes",
                          (const char *const[]){"torch-refine-types", NULL}, decomposition_options},
    NULL,
};
