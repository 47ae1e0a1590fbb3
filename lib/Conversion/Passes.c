// The passes that simplify the torch dialect, and take it to upstream dialects.
#include "Conversion/TorchToTorch/Passes.h"
#include "Conversion/Decompose/Decomposition.h"
#include "Conversion/Driver/Driver.h"
#include "Conversion/ValueSemantics/ValueSemantics.h"
#include "Support/Pass.h"

// The pass's state is its goal.
static void convert(Builder *b, MlirOperation root) {
  convert_functions(b, root, *(const Goal *)b->state);
}

static void convert_with_options(Builder *b, MlirOperation root, const char *const *options) {
  bool allows_infinities = option_is(b, "allow-non-finites", options[0], "true", "false");
  convert(b, root);
  if (!allows_infinities)
    avoid_infinities(b, root);
}

// One pass, since the IR is verified after each, and most IR needs none of these.
static void prepare_conversion(Builder *b, MlirOperation module) {
  drop_calculations(b, module);
  expand_flex_attention(b, module);
  adjust_calling_conventions(b, module);
  functionalize(b, module);
  recompose_uncounted_pieces(b, module);
  scalarize_shapes(b, module);
}

// torch-mlir's simplification pipeline names two passes for TorchScript's global slots. An exported
// program has none, and the dialect refuses IR that has, with the reason.
#define NO_SLOTS "Change nothing, since an exported program has no global slots"
static void leave_as_it_is(Builder *b, MlirOperation root) { (void)b, (void)root; }

#define NON_FINITES {"allow-non-finites", "If false, finite limits stand for infinities", "true"}
#define EXTRA_LIBRARY {"extra-library", "Not read: each op's lowering gives its types", ""}

// What torch-mlir leaves to its tm_tensor dialect.
static const char tm_tensor_ops[] =
    "scatter scatter_add scatter_reduce index_put _index_put_impl bincount sort cumsum cumprod "
    "kthvalue scaled_dot_product_attention max_pool2d_with_indices_backward";

extern const PassInfo prepare_for_torch_mlir_pass;

const PassInfo *const conversion_passes[] = {
    &prepare_for_torch_mlir_pass,
    &(const PassInfo){"convert-torch-to-linalg",
                      .summary = "Convert torch ops on tensors to linalg",
                      .run = convert_with_options, .options = {NON_FINITES},
                      .state = &(Goal){.stages = TO_LINALG}},
    &(const PassInfo){"convert-torch-to-tmtensor",
                      .summary =
                          "Convert scatters, sorts, scans and attention, to upstream dialects",
                      .run = convert_with_options, .options = {NON_FINITES},
                      .state = &(Goal){.stages = TO_LINALG, .only = tm_tensor_ops}},
    &(const PassInfo){"convert-torch-conversion-to-mlprogram",
                      .summary = "Keep the state of torch_c.get_next_seed in a global",
                      .apply = keep_seed_in_global, .needs_module = true},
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
                      .run = convert_with_options, .options = {NON_FINITES},
                      .state = &(Goal){.stages = ALL_STAGES, .signatures = true, .complete = true},
                      .needs_module = true},
    &(const PassInfo){"torch-refine-types", .summary = "Fill in unknown ranks, sizes and dtypes",
                      .apply = refine_types},
    &(const PassInfo){
        "torch-decompose-complex-ops", .summary = "Rewrite complex torch ops as simpler ones",
        .run = decompose_complex_ops,
        .options = {{"legal-ops", "The ops to keep, as in aten.silu,aten.softmax.int", ""}}},
    &(const PassInfo){"torch-reduce-op-variants",
                      .summary = "Make ops take values, and in-place ops overwrite their operand",
                      .apply = reduce_op_variants, .options = {EXTRA_LIBRARY}},
    &(const PassInfo){"torch-maximize-value-semantics",
                      .summary = "Turn the mutable tensors inside a function into values",
                      .apply = maximize_value_semantics},
    &(const PassInfo){"torch-functionalize",
                      .summary = "Turn all mutable tensors into values, arguments and results too",
                      .apply = functionalize, .needs_module = true},
    &(const PassInfo){"torch-prepare-conversion",
                      .summary =
                          "Bring any producer's torch IR to the form that the lowerings take",
                      .apply = prepare_conversion, .needs_module = true},
    &(const PassInfo){"torch-recompose-complex-ops",
                      .summary = "Turn the pieces of split, chunk and unbind into slices",
                      .apply = recompose_pieces},
    &(const PassInfo){"torch-adjust-calling-conventions",
                      .summary = "Apply torch.type_bound, spread tuple results, and drop None",
                      .apply = adjust_calling_conventions, .needs_module = true},
    &(const PassInfo){"torch-refine-public-return",
                      .summary = "Return values with the most exact types that are known",
                      .apply = refine_public_return, .needs_module = true},
    &(const PassInfo){"torch-reify-shape-calculations",
                      .summary = "Fill in unknown ranks and sizes", .apply = refine_shapes,
                      .options = {EXTRA_LIBRARY}},
    &(const PassInfo){"torch-simplify-shape-calculations",
                      .summary = "Fill in unknown ranks and sizes", .apply = refine_shapes},
    &(const PassInfo){"torch-reify-dtype-calculations", .summary = "Fill in unknown dtypes",
                      .apply = refine_dtypes, .options = {EXTRA_LIBRARY}},
    &(const PassInfo){"torch-simplify-dtype-calculations", .summary = "Fill in unknown dtypes",
                      .apply = refine_dtypes},
    &(const PassInfo){"torch-drop-abstract-interp-calculations",
                      .summary =
                          "Unwrap the ops in torch.shape.calculate and torch.dtype.calculate",
                      .apply = drop_calculations},
    &(const PassInfo){"torch-inline-global-slots", .summary = NO_SLOTS, .apply = leave_as_it_is,
                      .only_reads = true},
    &(const PassInfo){"torch-erase-module-initializer", .summary = NO_SLOTS,
                      .apply = leave_as_it_is, .only_reads = true},
    &(const PassInfo){"torch-scalarize-shapes",
                      .summary = "Compute from ints what is read out of small tensors of sizes",
                      .apply = scalarize_shapes},
    &(const PassInfo){"torch-restructure-non-constant-axes",
                      .summary = "Branch on each dim, flag or mode that is known only at run time",
                      .apply = branch_on_runtime_dims},
    &(const PassInfo){"torch-match-quantized-custom-ops",
                      .summary = "Rewrite PT2E's operators as ops on quantised tensors",
                      .apply = match_quantized_ops},
    &(const PassInfo){"torch-fuse-quantized-ops",
                      .summary = "Multiply and convolve the codes of dequantised operands",
                      .apply = fuse_quantized_ops},
    &(const PassInfo){"torch-verify-backend-contract-no-decompositions",
                      .summary = "Check for value semantics, and known ranks, dtypes and ops",
                      .apply = verify_backend_contract, .only_reads = true},
    &(const PassInfo){"torch-verify-linalg-on-tensors-backend-contract",
                      .summary = "Check that only linalg on tensors and its companions remain",
                      .apply = verify_linalg_contract, .only_reads = true},
    NULL,
};
