// The passes that take linalg on tensors to planned kernels, for any target.
#include "Support/Pass.h"

#include <stddef.h>

extern const PassInfo legalize_input_pass, canonicalize_input_pass, specialize_linalg_pass,
    prepare_loops_for_iree_pass;
extern const PassInfo check_limits_pass, widen_half_arithmetic_pass, emulate_bf16_pass,
    lower_sparse_pass, normalize_tensors_pass, propagate_slices_pass, data_tiling_pass,
    pack_operands_pass, update_in_place_pass, form_kernels_pass, merge_kernels_pass,
    hoist_constants_pass, plan_memory_pass, elide_barriers_pass, configure_kernels_pass;

const PassInfo *const transform_passes[] = {&legalize_input_pass,    &canonicalize_input_pass,
                                            &specialize_linalg_pass, &prepare_loops_for_iree_pass,
                                            &check_limits_pass,      &widen_half_arithmetic_pass,
                                            &emulate_bf16_pass,      &lower_sparse_pass,
                                            &normalize_tensors_pass, &propagate_slices_pass,
                                            &data_tiling_pass,       &pack_operands_pass,
                                            &update_in_place_pass,   &form_kernels_pass,
                                            &merge_kernels_pass,     &hoist_constants_pass,
                                            &plan_memory_pass,       &elide_barriers_pass,
                                            &configure_kernels_pass, NULL};

static const char *const normalize_steps[] = {
    "inline{default-pipeline=cse}",
    "symbol-dce",
    "tallow-legalize-input",
    "convert-elementwise-to-linalg",
    "linalg-generalize-named-ops",
    "lower-affine",
    "tallow-canonicalize-input",
    "tallow-widen-half-arithmetic",
    "tallow-lower-sparse",
    "tallow-normalize-tensors",
    "cse",
    "tallow-propagate-slices",
    NULL,
};

static const PipelineInfo normalize_pipeline = {
    "tallow-normalize-pipeline",
    .summary = "Bring linalg on tensors into the form that every back end starts from",
    .steps = normalize_steps};

static const char *const layout_steps[] = {
    "tallow-torch-to-linalg-pipeline",
    "tallow-normalize-pipeline",
    "tallow-data-tiling{}",
    "tallow-normalize-pipeline", // so that a second run changes nothing
    NULL,
};

static const PipelineInfo layout_pipeline = {
    "tallow-alter-op-layout",
    .summary = "From the torch dialect, or linalg on tensors, through data tiling",
    .steps = layout_steps};

const PipelineInfo *const transform_pipelines[] = {&normalize_pipeline, &layout_pipeline, NULL};
